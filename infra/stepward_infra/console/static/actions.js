// Steering a run: signal, resolve, edit its state, pause, resume, fork and cancel, and looking at its past.

import { Problem, get, patch, post } from "./api.js";
import { ask, choice, field, modal } from "./dialog.js";
import { button, fill, h } from "./dom.js";
import { isObject, isOpen, label, sentence, status } from "./format.js";
import { inline } from "./outcome.js";
import { jsonField } from "./shape.js";

/** The buttons that the run's status allows. `current` gives the run as it is when one is pressed. */
export function actions(current, refresh) {
  const run = current();
  const held = ["breakpoint", "request"].includes(run.paused_for) || run.requested === "pause";
  const stoppable = isOpen(run) && run.requested !== "cancel";
  return [
    (held || run.status === "failed") && button("primary", "Resume", () => resume(current(), refresh)),
    stoppable && !held && button("", "Pause", () => pause(current(), refresh)),
    stoppable && button("danger", "Cancel run", () => cancel(run, refresh)),
    !isOpen(run) && button("", "Fork", () => fork(current(), 0)),
  ];
}

/** A dialog whose `send` gives the words of its receipt. Whoever loses a race sees at once how the run stands too. */
function steer({ run_id }, refresh, { send, ...dialog }) {
  ask({ ...dialog, send: (key) => send(key).then((text) => ({ text, run_id })).finally(refresh) });
}

export function signal(run, name, schema, refresh) {
  const data = jsonField("Data", "What the stage is given", schema);
  steer(run, refresh, {
    title: `Signal: ${label(name)}`,
    content: [h("p", "The run takes this as if the system that it waits for had sent it."), data.element],
    action: "Send",
    async send(key) {
      await post(`/runs/${run.run_id}/signals/${name}`, data.read() ?? {}, key);
      return `The run has your signal “${label(name)}”.`;
    },
  });
}

/** `about` shows the call. */
export function resolve(run, { call_id, name }, about, schema, refresh) {
  const [yes, no] = [0, 1].map(() => h("input", { type: "radio", name: "happened", required: true }));
  const data = jsonField("Result (optional)", "If it happened, what the run is told that the tool returned", schema);
  steer(run, refresh, {
    title: `Resolve: ${label(name)}`,
    content: [
      about,
      h("fieldset", h("legend", "What did you find?"), choice(yes, "It happened"), choice(no, "It did not happen")),
      h("p.soft", "If you say that it did not happen, the run may try it again."),
      data.element,
    ],
    action: "Resolve",
    async send() {
      const happened = yes.checked;
      await post(`/runs/${run.run_id}/resolve`, { call_id, happened, data: data.read() });
      return `Recorded: “${label(name)}” ${happened ? "happened" : "did not happen"}.`;
    },
  });
}

/** Only the fields that were changed are sent, so the rest may go on changing. */
export function editState(run, schema, refresh) {
  const box = jsonField("State", run.truncated ? "It is too large to show. Give the fields to set" : "All of it", schema);
  const before = run.truncated ? {} : run.state;
  const differs = (a, b, name) => JSON.stringify(a[name]) !== JSON.stringify(b[name]);
  let seen = run.state;
  Object.assign(box.control, { value: JSON.stringify(before, null, 2), rows: 8 });
  steer(run, refresh, {
    title: "Edit the state",
    content: [box.element, h("p.soft", "Votes already cast are asked for again, and you can no longer approve this run's calls.")],
    action: "Save",
    async send() {
      const after = box.read();
      if (!isObject(after)) throw new Problem("invalid_json", "The state must be a JSON object, in braces.");
      const changed = Object.keys({ ...before, ...after }).filter((name) => differs(before, after, name));
      if (!changed.length) throw new Problem("unchanged", "You have not changed anything yet.");
      const { state: now } = await get(`/runs/${run.run_id}`);
      const overtaken = changed.filter((name) => differs(seen, now, name)).map((name) => `${name} is now ${JSON.stringify(now[name]) ?? "gone"}`);
      seen = now;
      if (overtaken.length) throw new Problem("overtaken", `Since you began, ${overtaken.join(", and ")}. Save again to replace that.`);
      const [set, clear] = [true, false].map((kept) => changed.filter((name) => Object.hasOwn(after, name) === kept));
      await patch(`/runs/${run.run_id}/state`, { state: Object.fromEntries(set.map((name) => [name, after[name]])), clear });
      return "The state was saved.";
    },
  });
}

function pause(run, refresh) {
  const when = run.paused_for
    ? "It goes on waiting, and that wait can still run out. After it, nothing happens until someone resumes the run."
    : "A tool that is already running finishes. Then nothing happens until someone resumes the run.";
  steer(run, refresh, {
    title: "Pause this run?",
    content: h("p", when),
    action: "Pause",
    send: () => post(`/runs/${run.run_id}/pause`, {}).then(() => "The run was told to pause before its next step."),
  });
}

function cancel(run, refresh) {
  const reason = h("input", { maxlength: 4000 });
  const what = "A tool that is already running finishes. Nothing else runs, and nothing is undone, but by the workflow's own clean-up.";
  steer(run, refresh, {
    title: "Cancel this run?",
    content: [h("p", what), field("Reason (optional)", reason)],
    action: "Cancel run",
    tone: "danger",
    async send() {
      await post(`/runs/${run.run_id}/cancel`, { reason: reason.value });
      return "The run was told to stop. Its page shows what went through.";
    },
  });
}

/** A resume or a fork may be refused until the operator accepts a risk. Each refusal adds its box, unticked. */
function consents() {
  const [element, boxes] = [h("div"), new Map()];
  function offer(id, text) {
    if (boxes.has(id)) return;
    boxes.set(id, h("input", { type: "checkbox" }));
    element.append(choice(boxes.get(id), text));
  }
  async function send(path, body, key) {
    const ticked = [...boxes.keys()].filter((id) => boxes.get(id).checked);
    const accepted = { migrate: ticked.includes("migrate"), acknowledge: ticked.filter((id) => id !== "migrate") };
    try {
      return await post(path, { ...body, ...accepted }, key);
    } catch (error) {
      if (error.code === "definition_changed") {
        offer("migrate", "Begin the stage again under the deployed definition");
        error.message = "The workflow has changed since this run began.";
      }
      for (const { call_id, name, args } of error.calls ?? []) {
        offer(call_id, [`I accept that “${label(name)}” may happen a second time`, h("span.call", inline(args)), h("small.code", call_id)]);
      }
      if (error.calls) error.message = "Going on from here could repeat something that has already happened.";
      if (error.code === "family_open") error.message = "Another attempt at this run is still open. Only one can be: cancel that first.";
      throw error;
    }
  }
  return { element, send };
}

function resume(run, refresh) {
  const consent = consents();
  const calls = run.status === "paused" ? " A call that has been approved, and not yet sent, goes ahead." : "";
  const what = run.requested === "pause" ? "It will not pause after all." : `It goes on from its last checkpoint, at ${run.stage}.${calls}`;
  steer(run, refresh, {
    title: "Resume this run?",
    content: [h("p", what), consent.element],
    action: "Resume",
    send: () => consent.send(`/runs/${run.run_id}/resume`, {}).then(() => "The run was resumed."),
  });
}

const recordNumber = (run, value) => h("input", { type: "number", min: 0, max: run.seq, value, required: true });

function fork(run, from) {
  const [seq, state, consent] = [recordNumber(run, from), jsonField("State changes (optional)", "Fields to set"), consents()];
  ask({
    title: "Fork this run",
    content: [field("From record", seq, "The new run inherits all up to this record, but no approval."), state.element, consent.element],
    action: "Fork",
    async send(key) {
      const { run_id } = await consent.send(`/runs/${run.run_id}/fork`, { seq: seq.valueAsNumber, state: state.read() }, key);
      location.hash = `#/runs/${run_id}`;
      return { text: "The fork was started.", run_id };
    },
  });
}

/** A run as it stood at a record, by default its last. */
export function showRecord(run, first = run.seq) {
  const [seq, content] = [recordNumber(run, first), h("div.past", { "aria-live": "polite" })];
  let timer;
  async function load() {
    const at = seq.valueAsNumber;
    if (!seq.validity.valid) return fill(content, h("p.soft", `Give a number from 0 to ${run.seq}.`));
    fill(content, h("p.soft", "Loading…"));
    const shown = await get(`/runs/${run.run_id}`, { at }).then(past, (error) => h("p.problem", sentence(error.message)));
    if (at === seq.valueAsNumber) fill(content, shown);
  }
  seq.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(load, 200);
  });
  function forkHere() {
    dialog.close();
    fork(run, seq.validity.valid ? seq.valueAsNumber : first);
  }
  const buttons = [!isOpen(run) && button("", "Fork from here", forkHere), button("", "Close", () => dialog.close())];
  const dialog = modal("State at a record", field("Record", seq, `Of ${run.run_id}.`), content, h("div.buttons", buttons));
  load();
}

function past(run) {
  const { state, slots, tokens } = run;
  const shown = { state, slots, tokens, last_message: run.messages.at(-1), last_tool_result: run.tool_results.at(-1) };
  return [h("p", status(run), ` at ${run.stage}`), h("pre", { tabindex: 0 }, JSON.stringify(shown, null, 2))];
}

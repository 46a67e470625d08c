// Steering a run: reply, signal, resolve, pause, resume, fork and cancel, and looking at its past.

import { get, post } from "./api.js";
import { ask, choice, field, form, jsonBox, modal, readJson } from "./dialog.js";
import { button, fill, h } from "./dom.js";
import { asText, date, fields, isObject, label, sentence, status } from "./format.js";

const isOpen = (run) => ["running", "paused"].includes(run.status);

/** The buttons that the run's status allows. `current` gives the run as it is when one is pressed. */
export function actions(current, refresh) {
  const run = current();
  const held = ["breakpoint", "request"].includes(run.paused_for);
  return [
    (held || run.status === "failed") && button("primary", "Resume", () => resume(current(), refresh)),
    run.status === "running" && button("", "Pause", () => pause(run, refresh)),
    isOpen(run) && !run.activity?.cancelling && button("danger", "Cancel run", () => cancel(run, refresh)),
    !isOpen(run) && button("", "Fork", () => fork(current(), 0)),
  ];
}

/** Cards for what the run needs from people, or how it ended. Each is redrawn only if its `id` or `shows` changes. */
export function attention(run, refresh) {
  const cards = run.tool_results
    .filter((call) => call.status === "unknown" && call.idempotency_key !== null)
    .map((call) => ({ id: call.call_id, draw: () => unknownCard(run, call, refresh) }));
  if (run.paused_for === "reply") {
    cards.push({ id: "reply", shows: [run.messages.slice(-2), run.pending_confirmation], draw: () => replyCard(run, refresh) });
  }
  if (run.paused_for === "signal") {
    cards.push({ id: "signal", shows: run.activity, draw: () => signalCard(run, refresh) });
  }
  if (run.paused_for === "worker" && run.node?.prompt) {
    const draw = () => h("section.card.edge.wait", h("h2", "The worker's task"), h("p.text", run.node.prompt.trim()));
    cards.push({ id: "task", shows: run.node.prompt, draw });
  }
  if (run.error) {
    const draw = () => h("section.card.edge.bad", h("h2", label(run.error.code)), h("p.text", sentence(run.error.message)));
    cards.push({ id: "error", shows: run.error, draw });
  } else if (run.result !== null) {
    cards.push({ id: "result", draw: () => h("section.card.edge.good", h("h2", "Result"), h("p.text", asText(run.result))) });
  }
  return cards;
}

function replyCard(run, refresh) {
  const [last, confirmation_id] = [run.messages.at(-1), run.pending_confirmation?.confirmation_id];
  const message = h("textarea", { rows: 2, required: true });
  async function send(key) {
    await post(`/runs/${run.run_id}/messages`, { message: message.value, confirmation_id }, key);
    message.value = "";
    refresh();
  }
  return h(
    "section.card.edge.wait",
    last?.role === "assistant" && h("p.said", h("b", "Assistant"), last.content),
    form(field("Your reply", message), h("button.primary", "Send"), send),
  );
}

function signalCard({ run_id, activity: { signal, until } }, refresh) {
  function give() {
    const data = jsonBox('{"reference": "R-17"}');
    ask({
      title: `Signal: ${label(signal)}`,
      content: [h("p", "The run takes this as if the system that it waits for had sent it."), field("Data", data, "As JSON.")],
      action: "Send",
      send: (key) => post(`/runs/${run_id}/signals/${signal}`, readJson(data, "The data") ?? {}, key).then(refresh),
    });
  }
  return h(
    "section.card.edge.wait",
    h("h2", `Waiting for “${label(signal)}”`),
    h("p", "It waits until ", date(until), "."),
    h("div.buttons", button("", "Send the signal", give)),
  );
}

function unknownCard(run, call, refresh) {
  const args = isObject(call.args) ? fields(call.args) : h("p.text", asText(call.args));
  const known = { reason: call.data?.error, call_id: call.call_id, idempotency_key: call.idempotency_key };
  const leads = h("div.leads", h("h3", "To look it up"), fields(Object.fromEntries(Object.entries(known).filter(([, value]) => value))));
  function resolve() {
    const [yes, no] = [0, 1].map(() => h("input", { type: "radio", name: "happened", required: true }));
    const data = jsonBox('{"reference": "R-17"}');
    ask({
      title: `Resolve: ${label(call.name)}`,
      content: [
        args.cloneNode(true),
        leads.cloneNode(true),
        h("fieldset", h("legend", "What did you find?"), choice(yes, "It happened"), choice(no, "It did not happen")),
        h("p.soft", "If you say that it did not happen, the run may try it again."),
        field("Result (optional)", data, "What the run is told that the tool returned, as JSON."),
      ],
      action: "Resolve",
      async send() {
        const body = { call_id: call.call_id, happened: yes.checked, data: readJson(data, "The result") };
        await post(`/runs/${run.run_id}/resolve`, body);
        refresh();
      },
    });
  }
  return h(
    "section.card.edge.wait",
    h("h2", `Did “${label(call.name)}” happen?`),
    h("p", "The tool stopped before it could say, so it has not been run again. Check the system that it acts on."),
    args,
    leads,
    h("div.buttons", button("primary", "Resolve", resolve)),
  );
}

function pause(run, refresh) {
  ask({
    title: "Pause this run?",
    content: h("p", "It stops at its next step, until someone resumes it."),
    action: "Pause",
    send: () => post(`/runs/${run.run_id}/pause`, {}).then(refresh),
  });
}

function cancel(run, refresh) {
  const reason = h("input", { maxlength: 4000 });
  ask({
    title: "Cancel this run?",
    content: [h("p", "A tool that is already running finishes. Nothing else runs but the workflow's clean-up, if it has one."), field("Reason (optional)", reason)],
    action: "Cancel run",
    tone: "danger",
    send: () => post(`/runs/${run.run_id}/cancel`, { reason: reason.value }).then(refresh),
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
      const calls = error.code === "effect_would_repeat" ? [...error.message.matchAll(/([\w-]+) \(([\w-]+)\)/g)] : [];
      for (const [, name, id] of calls) offer(id, `I accept that ${name} (${id}) may happen a second time`);
      if (calls.length) error.message = "Going on from here could repeat something that has already happened.";
      throw error;
    }
  }
  return { element, send };
}

function resume(run, refresh) {
  const consent = consents();
  ask({
    title: "Resume this run?",
    content: [h("p", `It goes on from its last checkpoint, at ${run.stage}.`), consent.element],
    action: "Resume",
    send: () => consent.send(`/runs/${run.run_id}/resume`, {}).then(refresh),
  });
}

const recordNumber = (run, value) => h("input", { type: "number", min: 0, max: run.seq, value, required: true });

function fork(run, from) {
  const [seq, state, consent] = [recordNumber(run, from), jsonBox('{"tier": "gold"}'), consents()];
  ask({
    title: "Fork this run",
    content: [
      field("From record", seq, "The new run inherits all up to this record, but no approval."),
      field("State changes (optional)", state, "Fields to set, as JSON."),
      consent.element,
    ],
    action: "Fork",
    async send(key) {
      const body = { seq: seq.valueAsNumber, state: readJson(state, "The state") };
      location.hash = `#/runs/${(await consent.send(`/runs/${run.run_id}/fork`, body, key)).run_id}`;
      return { text: "This is the new run." };
    },
  });
}

/** The run as it stood at a record. */
export function showRecord(run, first) {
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
  const dialog = modal("State at a record", field("Record", seq), content, h("div.buttons", buttons));
  load();
}

function past(run) {
  const { state, slots, tokens } = run;
  const shown = { state, slots, tokens, last_message: run.messages.at(-1), last_tool_result: run.tool_results.at(-1) };
  return [h("p", status(run), ` at ${run.stage}`), h("pre", { tabindex: 0 }, JSON.stringify(shown, null, 2))];
}

// What a run needs from people, how it ended, and what went through.

import { resolve, signal } from "./actions.js";
import { button, h } from "./dom.js";
import { asText, count, date, fields, isObject, isOpen, label, sentence } from "./format.js";

const EFFECTS_SHOWN = 20;
const CAUSES = new Map([
  ["error", "something went wrong"],
  ["timeout", "its time ran out"],
  ["max_turns", "it took too many turns"],
  ["budget", "it used up its budget"],
  ["policy_rejected", "policy refused a call"],
  ["approval_denied", "an approver said no"],
  ["violation", "it asked for a tool that its stage does not have"],
  ["guard_failed", "a stage lacked what it requires"],
  ["refusal", "the user declined to go on"],
  ["breach", "a validator stopped the conversation"],
  ["outcome_unknown", "nobody found out whether a call happened"],
  ["undo_failed", "an effect could not be undone"],
  ["replay_diverged", "a stage's code did something else on replay"],
  ["undeclared_transition", "it asked for an edge that the graph lacks"],
  ["proof_violated", "it had not passed a gate"],
  ["digression_overflow", "its digressions went too deep"],
  ["history_limit", "its execution grew too long"],
  ["execution_lost", "its execution was lost"],
  ["definition_changed", "a deploy changed the workflow"],
]);

const card = (tone, title, ...content) => h(`section.card.edge.${tone}`, { "aria-label": title }, h("h2", title), content);

/** Each card is redrawn only if its `id` or `shows` changes. `told` is the run's story so far. */
export function cards(run, told, schemas, refresh) {
  const cancel = told.requests.cancel;
  const unknown = run.tool_results.filter((call) => call.status === "unknown" && call.idempotency_key !== null);
  const effects = [...told.effects.values()].filter((each) => each.happened);
  const fellShort = !isOpen(run) && run.status !== "completed";
  const isClean = fellShort && told.after === run.seq && !told.problem && !effects.length && !unknown.length;
  const task = run.paused_for === "worker" && run.node?.prompt;
  const each = (id, shows, draw) => ({ id, shows, draw });
  return [
    run.requested === "cancel" && each("cancelling", [cancel, run.activity], () => cancellingCard(run, cancel)),
    ...unknown.map((call) => each(call.call_id, null, () => unknownCard(run, call, schemas?.results[call.name], refresh))),
    run.paused_for === "signal" && each("signal", run.activity, () => signalCard(run, schemas?.signals, refresh)),
    task && each("task", task, () => card("wait", "The worker's task", h("p.text", task.trim()))),
    run.error && each("error", [run.error, cancel, isClean], () => endingCard(run, cancel, isClean)),
    !run.error && run.result !== null && each("result", null, () => card("good", "Result", h("p.text", asText(run.result)))),
    effects.length > 0 && each("effects", [effects, fellShort], () => effectsCard(effects, fellShort)),
  ].filter(Boolean);
}

const askedBy = (cancel) => cancel && h("p.soft", `${cancel.actor} cancelled it on `, date(cancel.at), ".");

function cancellingCard({ activity }, cancel) {
  const sent = activity.tools?.join(" and ");
  const text = sent ? `It waits for ${sent}: a call that has been sent cannot be stopped.` : "It ends once its last results are in, and any clean-up is done.";
  return card("wait", "This run is being cancelled", h("p", text), askedBy(cancel));
}

function endingCard({ status, error }, cancel, isClean) {
  const cause = error.code === status ? "" : `: ${CAUSES.get(error.code) ?? error.code.replaceAll("_", " ")}`;
  return card(
    "bad",
    label(status) + cause,
    error.message !== "the run was cancelled" && h("p.text", sentence(error.message)),
    status === "cancelled" && askedBy(cancel),
    isClean && h("p.soft", "No call with an effect went through in this run."),
  );
}

function effectsCard(effects, fellShort) {
  const reversals = new Map(effects.map((each) => [each.undoes, each]));
  function line({ call_id, name, args, undoes, elsewhere, resolved_by }) {
    const undo = reversals.get(call_id);
    const notes = [undoes && "to undo an earlier call", resolved_by && `as ${resolved_by} found`, elsewhere && "in another attempt"];
    const mark = undo && [" ", h("span.pill", `Undone by “${label(undo.name)}”`)];
    return h("li", h("b", label(name)), mark, h("p.call.code", args), h("small", notes.filter(Boolean).join(" · ")));
  }
  const earlier = effects.length - EFFECTS_SHOWN;
  return card(
    fellShort ? "wait" : "busy",
    fellShort ? "This went through all the same" : "What went through",
    earlier > 0 && h("p.soft", `The timeline has ${count(earlier, "earlier call")}.`),
    h("ul.effects", effects.slice(-EFFECTS_SHOWN).map(line)),
  );
}

function signalCard(run, schemas, refresh) {
  const { signal: name, until } = run.activity;
  const send = button("", "Send the signal", () => signal(run, name, schemas?.[name], refresh));
  return card("wait", `Waiting for “${label(name)}”`, h("p", "It waits until ", date(until), "."), h("div.buttons", send));
}

/** A run that began on an earlier release has not recorded its tries. */
function tried(tries) {
  if (tries > 1) return `The tool was tried ${tries} times, with the same idempotency key, and no try could say.`;
  return `The tool stopped before it could say${tries ? ", and has not been run again" : ""}.`;
}

function unknownCard(run, call, schema, refresh) {
  const known = { reason: call.data?.error, call_id: call.call_id, idempotency_key: call.idempotency_key };
  const about = () => [
    isObject(call.args) ? fields(call.args) : h("p.text", asText(call.args)),
    h("div.leads", h("h3", "To look it up"), fields(Object.fromEntries(Object.entries(known).filter(([, value]) => value)))),
  ];
  return card(
    "wait",
    `Did “${label(call.name)}” happen?`,
    h("p", `${tried(call.tries)} Check the system that it acts on.`),
    about(),
    h("div.buttons", button("primary", "Resolve", () => resolve(run, call, about(), schema, refresh))),
  );
}

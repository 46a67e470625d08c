// One run: what it waits for, its timeline, its graph, its state and its ledger.

import { actions, attention, showRecord } from "./actions.js";
import { get, story } from "./api.js";
import { approvalCard, tick } from "./approval.js";
import { button, h, update, updateEach } from "./dom.js";
import { asText, count, date, doing, dollars, fields, latency, number, status } from "./format.js";
import { graphPanel } from "./graph.js";
import { timelinePanel } from "./timeline.js";

export function runView({ refresh }, runId) {
  const [title, buttons, figures] = [h("div", h("p.soft", "Loading…")), h("div.buttons"), h("dl.figures")];
  const [needs, approvals] = [h("div.stack.urgent"), h("div.stack.urgent")];
  const [graph, state, ledger] = ["Graph", "State", "Ledger"].map((name) => h("section.card", { "aria-label": name }));
  const timeline = timelinePanel((seq) => showRecord(run, seq));
  const told = { after: -1, head: "", problem: null, moves: [], totals: {} };
  let run, definition;

  /** The server verifies each stretch against the head of the one before. */
  async function catchUp() {
    while (told.after < run.seq && !told.problem) {
      const part = await story(runId, { after: told.after, head: told.head });
      const stuck = part.after === told.after ? `record ${part.after + 1} is missing` : null;
      Object.assign(told, { after: part.after, head: part.head, problem: part.problem ?? stuck });
      told.moves.push(...part.moves);
      for (const [name, value] of Object.entries(part.totals)) told.totals[name] = (told.totals[name] ?? 0) + value;
      timeline.add(part.entries);
      if (told.after < run.seq) update(ledger, told.after, () => verdict(`Checking record ${number(told.after)}…`));
    }
    if (told.after === run.seq && told.head !== run.ledger_head) told.problem ??= "it does not end at the run's head";
  }

  async function pinnedGraph() {
    try {
      return await get(`/runs/${runId}/graph`);
    } catch (error) {
      if (error.code !== "forbidden") throw error;
      return { definition: run.definition, graph: null };
    }
  }

  async function load() {
    run = await get(`/runs/${runId}`);
    body.hidden = false;
    update(title, [run.status, run.paused_for, run.activity], () => heading(run));
    update(buttons, [run.status, run.paused_for, run.activity?.cancelling], () => actions(() => run, refresh));
    updateEach(needs, attention(run, refresh), (each) => each.id, (each) => each.draw());
    const card = (approval) => approvalCard(approval, refresh, { inRun: true });
    updateEach(approvals, run.pending_approvals, (each) => each.approval_id, card);
    tick(approvals);
    update(state, [run.state, run.slots, run.missing_slots, run.files], () => stateOf(run, () => showRecord(run, run.seq)));
    if (definition?.definition !== run.definition) definition = await pinnedGraph();
    await catchUp();
    update(figures, [run.tokens, told.totals], () => figuresOf(run, told.totals));
    update(graph, [run.definition, told.moves.length, run.stage, run.status], () =>
      graphPanel(definition.graph, told.moves, run),
    );
    update(ledger, [told.head, told.problem], () => ledgerOf(told));
    return run.status === "running" ? 0.7 : run.status === "paused" ? 3 : 15;
  }

  const columns = h("div.columns", h("div.stack", needs, approvals, timeline.element), h("div.stack", graph, state, ledger));
  const body = h("div.stack", { hidden: true }, figures, columns);
  return { title: "Run", element: h("div.stack", h("header.head", title, buttons), body), load };
}

function heading(run) {
  const key = run.key ? [" · key ", h("span.code", run.key)] : null;
  const parent = run.parent_run_id && [" · forked from ", h("a.code", { href: `#/runs/${run.parent_run_id}` }, run.parent_run_id)];
  return [
    h("div.title", h("h1", run.workflow), h("span", { role: "status" }, status(run))),
    h("p.soft", h("span.code", run.run_id), key, ` · for ${run.principal} · `, date(run.created_at), parent),
    doing(run) ? h("p.doing", doing(run)) : null,
  ];
}

function figuresOf(run, totals) {
  const figure = (name, value, note) => h("div", h("dt", name), h("dd", h("b", value), h("small", note)));
  const { input, output } = run.tokens;
  const machines = `${count(totals.transitions, "transition")} and ${count(totals.express_executions, "Express execution")}`;
  const basis = totals.unpriced ? "placeholder token prices" : `tokens, ${machines}`;
  return [
    figure("Tokens", number(input + output), `${number(input)} in, ${number(output)} out`),
    figure("Model time", latency(totals.model_ms), "in all calls"),
    figure("Tool time", latency(totals.tool_ms), "in all calls"),
    figure("Estimated cost", dollars(totals.token_cost + totals.transition_cost + totals.express_cost), basis),
  ];
}

function stateOf(run, browse) {
  const part = (object) => Object.keys(object).length > 0 && fields(object, String);
  const slots = part(run.slots);
  const file = ({ name, size, sha256 }) => h("p", name, h("span.soft", ` · ${count(size, "byte")}`), h("br"), h("small.code", sha256));
  return [
    h("header", h("h2", "State"), button("link", "At any record", browse)),
    part(run.state) || h("p.soft", "Empty."),
    slots && [h("h3", "Slots"), slots],
    run.files?.length > 0 && [h("h3", "Files"), run.files.map(file)],
    run.missing_slots.length > 0 && h("p.soft", `Still missing: ${run.missing_slots.map(asText).join(", ")}`),
  ];
}

const verdict = (text, tone = "") => h("header", h("h2", "Ledger"), h(`span.pill.${tone}`, text));

function ledgerOf({ after, head, problem }) {
  if (problem) {
    const advice = "The timeline and the figures stop at the last good record.";
    return [verdict("Does not verify", "bad"), h("p.problem", { role: "alert" }, `The chain is broken: ${problem}. ${advice}`)];
  }
  return [verdict("Verified", "good"), h("p.soft", `${count(after + 1, "record")}, ending in`), h("p.code.soft", head)];
}

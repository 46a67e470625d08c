// One run: what it waits for, its timeline, its graph, its state, its forks and its ledger.

import { actions, editState, showRecord } from "./actions.js";
import { get, list } from "./api.js";
import { approvalCard, tick } from "./approval.js";
import { cards } from "./cards.js";
import { button, h, update, updateEach } from "./dom.js";
import { asText, count, date, doing, dollars, fields, isOpen, latency, number, status } from "./format.js";
import { exposurePanel, graphPanel } from "./graph.js";
import { receipt, refusal } from "./outcome.js";
import { replyPanel } from "./reply.js";
import { storyOf } from "./story.js";
import { timelinePanel } from "./timeline.js";

const FORKS_SHOWN = 50;

export function runView({ refresh }, runId) {
  const [title, buttons, figures] = [h("div", h("p.soft", "Loading…")), h("div.buttons"), h("dl.figures")];
  const [needs, approvals, reply] = [h("div.stack.urgent"), h("div.stack.urgent"), replyPanel(refresh)];
  const panels = ["Graph", "Exposure", "State", "Other attempts", "Ledger"].map((name) => h("section.card", { "aria-label": name }));
  const [graph, exposure, state, forks, ledger] = panels;
  const [timeline, told] = [timelinePanel(openRecord), storyOf(runId)];
  let run, workflow, family;

  /** An inherited entry is a record of another run. */
  async function openRecord(id, seq) {
    try {
      showRecord(id === runId ? run : await get(`/runs/${id}`), seq);
    } catch (error) {
      receipt({ content: refusal(error), tone: "bad" });
    }
  }

  async function pinnedWorkflow() {
    try {
      return await get(`/runs/${runId}/graph`);
    } catch (error) {
      if (error.code !== "forbidden") throw error;
      return { definition: run.definition, graph: null };
    }
  }

  function drawRun() {
    update(title, [run.status, run.paused_for, run.requested, run.activity], () => heading(run));
    update(buttons, [run.status, run.paused_for, run.requested], () => actions(() => run, refresh));
    reply.show(run);
    const card = (approval) => approvalCard(approval, refresh, { inRun: true });
    updateEach(approvals, run.pending_approvals, (each) => each.approval_id, card);
    tick(approvals);
    const edit = ["paused", "failed"].includes(run.status) && (() => editState(run, workflow.schemas?.context, refresh));
    update(state, [run.state, run.slots, run.missing_slots, run.files, Boolean(edit)], () => stateOf(run, edit, () => showRecord(run)));
    drawCards();
  }

  const drawCards = () => updateEach(needs, cards(run, told, workflow.schemas, refresh), (each) => each.id, (each) => each.draw());

  async function drawStory() {
    await told.catchUp(run, (entries) => {
      timeline.add(entries);
      if (told.after < run.seq) update(ledger, told.after, () => verdict(`Checking record ${number(told.after)}…`));
    });
    drawCards();
    update(figures, [run.tokens, told.totals], () => figuresOf(run, told.totals));
    update(graph, [run.definition, told.moves.length, run.stage, run.status], () => graphPanel(workflow.graph, told.moves, run));
    update(exposure, workflow.exposure ?? {}, (tools) => Object.keys(tools).length > 0 && exposurePanel(tools));
    update(ledger, [told.head, told.problem], () => ledgerOf(told));
  }

  async function load() {
    const before = run;
    try {
      run = await get(`/runs/${runId}`);
    } catch (error) {
      const isMissing = error.status === 404;
      if (isMissing || !run) update(title, error.status, () => absent(isMissing));
      if (!isMissing) throw error;
      body.hidden = buttons.hidden = true;
      return 60;
    }
    // A resume pins it to the deploy of that day, even if the graph is the same.
    if (!workflow || workflow.definition !== run.definition || before.status === "failed") workflow = await pinnedWorkflow();
    body.hidden = buttons.hidden = false;
    drawRun();
    await drawStory();
    // While it is open no other of its family can be, so they stay as they are.
    if (!family || !isOpen(before ?? run) || !isOpen(run)) family = await list("runs", { family: runId }, FORKS_SHOWN);
    update(forks, { ...family, items: family.items.filter((each) => each.run_id !== run.run_id) }, (others) => forksOf(run, others));
    return run.status === "running" ? 0.7 : run.status === "paused" ? 3 : 15;
  }

  const columns = h("div.columns", h("div.stack", reply.element, approvals, needs, timeline.element), h("div.stack", panels));
  const body = h("div.stack", { hidden: true }, figures, columns);
  return { title: "Run", element: h("div.stack", h("header.head", title, buttons), body), load };
}

function absent(isMissing) {
  if (!isMissing) return h("h1", "This run cannot be shown");
  const why = "The address may be wrong, or the run may have been deleted, or it may not be yours to see. ";
  return [h("h1", "There is no such run"), h("p.soft", why, h("a", { href: "#/runs" }, "See all runs"))];
}

function forksOf(run, { items, next }) {
  function line(other) {
    const kin = other.run_id === run.parent_run_id ? "This was forked from it" : other.parent_run_id === run.run_id && "Forked from this";
    const link = h("a.code", { href: `#/runs/${other.run_id}` }, other.run_id);
    return h("div", link, h("p", status(other), " ", h("small", kin && `${kin} · `, date(other.created_at))));
  }
  return items.length > 0 && [h("header", h("h2", "Other attempts")), items.map(line), next && h("p.soft", "There are older ones too.")];
}

function heading(run) {
  const key = run.key ? [" · key ", h("span.code", run.key)] : null;
  const parent = run.parent_run_id && [" · forked from ", h("a.code", { href: `#/runs/${run.parent_run_id}` }, run.parent_run_id)];
  return [
    h("div.title", h("h1", run.workflow), h("span", { role: "status" }, status(run))),
    h("p.soft", h("span.code", run.run_id), key, ` · for ${run.principal}${run.tenant ? ` of ${run.tenant}` : ""} · `, date(run.created_at), parent),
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

function stateOf(run, edit, browse) {
  const part = (object) => Object.keys(object).length > 0 && fields(object, String);
  const slots = part(run.slots);
  const file = ({ name, size, sha256 }) => h("p", name, h("span.soft", ` · ${count(size, "byte")}`), h("br"), h("small.code", sha256));
  return [
    h("header", h("h2", "State"), h("div.links", edit && button("link", "Edit state", edit), button("link", "At any record", browse))),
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

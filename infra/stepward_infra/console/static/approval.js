// One approval, as a card that needs no knowledge of runs, stages or JSON.

import { Problem, get, post } from "./api.js";
import { ask, field, readJson } from "./dialog.js";
import { button, fill, h, toast } from "./dom.js";
import { asText, count, fields, isObject, label, sentence, span } from "./format.js";

const HOUR = 3_600_000;
const REFUSALS = new Map([
  ["self_approval", "You started this run, so someone else has to decide."],
  ["approval_closed", "This request is closed: someone has decided or changed it, or its time ran out."],
  ["expired", "The time to decide has run out."],
  ["forbidden", "You do not have the right to decide approvals."],
]);

/** A runbook's `manual` check comes as a call of that name. */
const subject = ({ name }) => (name === "manual" ? "Sign-off" : label(name));

export function approvalCard(approval, refresh, { inRun = false } = {}) {
  const decide = (how) => async () => {
    try {
      // Nobody decides on an excerpt, or edits one.
      confirmDecision(approval.truncated ? await get(`/approvals/${approval.approval_id}`) : approval, how, refresh);
    } catch (error) {
      toast(REFUSALS.get(error.code) ?? sentence(error.message));
      refresh();
    }
  };
  const routine = approval.reason === `${approval.name} requires approval`;
  return h(
    "article.card.approval",
    { "aria-label": subject(approval) },
    h("header", h("h2", subject(approval)), h("span", { "data-until": approval.expires_at })),
    h("p.reason", routine ? "This always needs a person to approve it." : sentence(approval.reason)),
    repeatWarning(approval),
    approval.truncated && h("p.notice.wait", "This is an excerpt. You will see all of it before you decide."),
    fields(approval.args),
    edits(approval),
    (approval.evidence ?? []).map(evidence),
    vaultNote(approval),
    votes(approval),
    approval.escalated_to?.length > 0 && h("p.notice.wait", `Escalated to ${approval.escalated_to.join(" and ")}, who may now decide too.`),
    h(
      "div.buttons",
      button("good", "Approve", decide("approve")),
      approval.editable.length > 0 && button("", "Edit", decide("edit")),
      button("danger", "Deny", decide("deny")),
    ),
    !inRun && background(approval),
  );
}

function repeatWarning({ name, already_ran }) {
  if (!already_ran) return null;
  const times = already_ran === 1 ? "once" : `${already_ran} times`;
  const text = `“${label(name)}” has already happened ${times}, in this run or another attempt at it.`;
  return h("p.notice.bad", h("b", text), " Check that this is not a repeat.");
}

function edits({ edits = [] }) {
  const shown = (value) => h("b", value === null ? "none" : asText(value));
  const line = ({ by, name, before, after }) =>
    h("p", `${by} changed ${label(name)} from `, shown(before), " to ", shown(after), ".");
  return edits.length > 0 && h("div.notice.wait", edits.map(line));
}

function evidence({ name, args, result, at }) {
  const found = Object.entries(result).map(([path, value]) => [path || "result", value]);
  const shown = [args, Object.fromEntries(found)].filter((each) => Object.keys(each).length > 0);
  const source = h("p.soft", `Checked against “${label(name)}”, of ${new Date(at).toLocaleString()}.`);
  return h("div", source, shown.map((each) => fields(each)));
}

function vaultNote(data) {
  const text = "<VAULT:…> stands for a private value, such as a code or a card number, that is kept hidden.";
  return JSON.stringify(data).includes("<VAULT:") && h("small", text);
}

/** Bring each card's time left up to date, without redrawing it. */
export function tick(root) {
  for (const element of root.querySelectorAll("[data-until]")) {
    const left = new Date(element.dataset.until) - Date.now();
    element.className = `pill ${left < HOUR ? "bad" : ""}`;
    element.title = `Until ${new Date(element.dataset.until).toLocaleString()}`;
    fill(element, left > 0 ? sentence(`${span(left)} left`) : "Expired");
  }
}

function votes({ votes, voters, required, groups }) {
  const from = groups.length ? ` from ${groups.join(" and ")}` : "";
  const dots = Array.from({ length: Math.min(required, 10) }, (_, index) => h(index < votes ? "i.given" : "i"));
  const text = votes
    ? `Approved by ${voters.join(", ")}. Needs ${Math.max(1, required - votes)} more${from}.`
    : `Needs ${count(required, "approval")}${from}.`;
  return h("p.votes", h("span", { "aria-hidden": "true" }, dots), text);
}

/** The latest messages and tool results, in the order that they happened. */
function conversation({ messages, tool_results, principal }) {
  function said({ role, content, files = [] }) {
    const text = [content, ...files.map(({ name }) => `[${name}]`)].filter(Boolean).join(" ");
    return h("p.said", h("b", role === "user" ? principal : "Assistant"), text);
  }
  function result({ name, args, status, data }) {
    const outcome = { ok: "gave", unknown: "has an unknown outcome", denied: "was denied" }[status] ?? "failed";
    const asked = isObject(args) ? Object.entries(args).map(([key, value]) => `${label(key)}: ${asText(value)}`) : [];
    const title = `${label(name)} ${asked.length ? `(${asked.join(", ")}) ` : ""}${outcome}`;
    return h("div.said.result", { tabindex: 0 }, h("b", title), isObject(data) ? fields(data) : asText(data));
  }
  const latest = [
    ...tool_results.map((item) => ({ place: item.messages_before ?? 0, item, draw: result })),
    ...messages.map((item, place) => ({ place, item, draw: said })),
  ]
    .sort((a, b) => a.place - b.place)
    .slice(-12);
  if (!latest.length) return h("p.soft", "Nothing has been said.");
  return [latest.map(({ item, draw }) => draw(item)), vaultNote(latest)];
}

/** The conversation costs a request, so it is fetched when someone asks for it. */
function background({ run_id, workflow }) {
  const content = h("div", h("p.soft", "Loading…"));
  async function ontoggle(event) {
    if (!event.target.open) return;
    try {
      fill(content, conversation(await get(`/runs/${run_id}`)));
    } catch (error) {
      fill(content, h("p.problem", sentence(error.message)));
    }
  }
  const link = h("a", { href: `#/runs/${run_id}` }, `Open this ${workflow} run`);
  return h("details", { ontoggle }, h("summary", "What led to this"), content, link);
}

/** A control for one argument, and a function that reads it back with the type that it had. */
function editor(name, value) {
  if (typeof value === "boolean") {
    const control = h("select", h("option", { selected: value }, "true"), h("option", { selected: !value }, "false"));
    return { name, control, read: () => control.value === "true" };
  }
  const text = typeof value === "string" ? value : (asText(value) ?? "");
  const control = text.includes("\n") ? h("textarea", { rows: 5 }) : h("input");
  control.value = text;
  const shown = control.value; // a browser changes line endings
  function read() {
    if (control.value === shown) return value;
    if (typeof value === "string") return control.value;
    try {
      return readJson(control, label(name)) ?? null;
    } catch (error) {
      if (isObject(value) || Array.isArray(value)) throw error;
      return control.value; // the tool's own type says what is wrong with it
    }
  }
  return { name, control, read };
}

function confirmDecision(approval, how, refresh) {
  const { args, approval_id } = approval;
  const editors = how === "edit" ? approval.editable.map((name) => editor(name, args[name])) : [];
  const fixed = Object.entries(args).filter(([name]) => !editors.some((each) => each.name === name));
  const comment = h("textarea", { rows: 2, maxlength: 4000 });
  const [title, action, note] = {
    approve: ["Approve", "Approve", ""],
    edit: ["Edit", "Approve with changes", "The rules check your changes again before anything happens."],
    deny: ["Deny", "Deny", "One denial is final."],
  }[how];

  async function send() {
    const changes = editors
      .map(({ name, read }) => [name, read()])
      .filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(args[name]));
    if (how === "edit" && !changes.length) throw new Problem("unchanged", "You have not changed anything yet.");
    const body = { decision: how === "deny" ? "deny" : "approve", comment: comment.value };
    if (changes.length) body.args = Object.fromEntries(changes);
    try {
      const open = (run) => run.pending_approvals.find((each) => each.approval_id === approval_id);
      const before = open(await get(`/runs/${approval.run_id}`)); // the card may be older than the last vote
      toast(outcome(how, before, open(await post(`/approvals/${approval_id}`, body))));
    } catch (error) {
      throw REFUSALS.has(error.code) ? new Problem(error.code, REFUSALS.get(error.code)) : error;
    } finally {
      refresh();
    }
  }

  ask({
    title: `${title}: ${subject(approval)}`,
    content: [
      how !== "deny" && repeatWarning(approval),
      // With the focus here, and not in the comment, a phone's keyboard does not cover what is being decided.
      h("div.subject", { tabindex: -1, autofocus: how !== "edit" }, fields(Object.fromEntries(fixed))),
      edits(approval),
      editors.map(({ name, control }) => field(label(name), control, `Asked for: ${asText(args[name]) ?? "nothing"}`)),
      field("Comment (optional)", comment),
      note && h("p.soft", note),
    ],
    action,
    tone: how === "deny" ? "danger" : "good",
    send,
  });
}

function outcome(how, before, after) {
  if (how === "deny") return "Denied.";
  if (after && after.votes === before?.votes) return "You had already approved, so this did not count. Someone else has to.";
  if (after) return "Your approval is recorded. Someone else still has to approve.";
  return how === "edit" ? "Your changes and your approval are recorded." : "Approved.";
}

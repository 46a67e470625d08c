// One approval, as a card that needs no knowledge of runs, stages or JSON.

import { Problem, get, post } from "./api.js";
import { ask, field, readJson } from "./dialog.js";
import { button, fill, h } from "./dom.js";
import { asText, count, date, fields, isObject, label, sentence, span } from "./format.js";
import { inline, receipt, refusal } from "./outcome.js";

const HOUR = 3_600_000;
const SAID_SHOWN = 12;
const REFUSALS = new Map([
  ["self_approval", "You started or steered this run, so someone else has to decide."],
  ["forbidden", "You do not have the right to decide approvals."],
]);

/** A runbook's `manual` check comes as a call of that name. */
const subject = ({ name }) => (name === "manual" ? "Sign-off" : label(name));
const named = ({ name, args }) => (inline(args) ? `${label(name)} (${inline(args)})` : label(name));
/** The first of a batch's requests to expire ends them all. */
export const closing = (approval) => approval.closes_at ?? approval.expires_at;

async function decide(approval, how, refresh, typed) {
  try {
    // Nobody decides on an excerpt, or edits one.
    const whole = approval.truncated ? await get(`/approvals/${approval.approval_id}`) : approval;
    confirmDecision(whole, how === "edit" && !whole.editable.length ? "approve" : how, refresh, typed);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    const kept = typed?.comment && h("p.said", h("b", "You typed"), typed.comment);
    receipt({ tone: "bad", content: [refusal(Object.assign(error, { lead: "This request has closed." })), kept] });
    refresh();
  }
}

export function approvalCard(approval, refresh, { inRun = false } = {}) {
  const press = (how) => () => decide(approval, how, refresh);
  const reasons = approval.reason.split("; ").filter((each) => each !== `${approval.name} requires approval`);
  return h(
    "article.card.approval",
    { "aria-label": subject(approval) },
    h("header", h("h2", subject(approval)), h("span", { "data-until": closing(approval) })),
    h("p.reason", sentence(reasons.join("; ")) || "This always needs a person to approve it."),
    whose(approval),
    repeatWarning(approval),
    approval.truncated && h("p.notice.wait", "This is an excerpt. You will see all of it before you decide."),
    fields(approval.args),
    edits(approval),
    (approval.evidence ?? []).map(evidence),
    (approval.limits ?? []).map(limit),
    files(approval),
    batch(approval),
    vaultNote(approval),
    comments(approval),
    votes(approval),
    approval.escalated_to?.length > 0 && h("p.notice.wait", `Escalated to ${approval.escalated_to.join(" and ")}, who may now decide too.`),
    h(
      "div.buttons",
      button("good", "Approve", press("approve")),
      approval.editable.length > 0 && button("", "Edit", press("edit")),
      button("danger", "Deny", press("deny")),
    ),
    !inRun && background(approval),
  );
}

const whose = ({ tenant }) => tenant && h("p", "For the tenant ", h("b", tenant));

function repeatWarning({ name, already_ran }) {
  if (!already_ran) return null;
  const times = already_ran === 1 ? "once" : `${already_ran} times`;
  const text = `“${label(name)}” has already happened ${times}, in this run or another attempt at it.`;
  return h("p.notice.bad", h("b", text), " Check that this is not a repeat.");
}

function edits({ edits = [] }) {
  const shown = (value) => h("b", value === null ? "none" : value === "" ? "empty" : asText(value));
  const line = ({ by, name, before, after }) =>
    h("p", `${by} changed ${label(name)} from `, shown(before), " to ", shown(after), ".");
  return edits.length > 0 && h("div.notice.wait", edits.map(line));
}

const ground = (title, ...content) => h("section.ground", { "aria-label": title }, h("h3", title), content);

function evidence({ name, args, result, at, left = {} }) {
  const found = Object.entries(result).map(([path, value]) => [path || "result", value]);
  const remaining = Object.entries(left).map(([argument, amount]) => [`${argument} left before this call`, amount]);
  const source = h("p.soft", inline(args), inline(args) && " · ", date(at));
  return ground(`Checked against “${label(name)}”`, source, fields(Object.fromEntries([...found, ...remaining])));
}

function limit({ invariant, amount, used, most, left }) {
  const text =
    most === null
      ? [h("b", "Over the limit."), ` ${used} is used, and this would take ${amount} more.`]
      : [h("b", `${left} left`), ` of ${most}. This would take ${amount}.`];
  return ground(`Limit: ${label(invariant)}`, h("p", text));
}

function files({ files = [] }) {
  const line = ({ name, size, sha256 }) =>
    h("p", h("bdi", name), h("small", { title: `SHA-256 ${sha256}` }, ` · ${count(size, "byte")} · `, h("span.code", sha256.slice(0, 12))));
  return files.length > 0 && ground("The run's files", files.map(line));
}

function batch({ batch, closes_at }) {
  if (!batch) return null;
  const endsIt = (call) => closes_at && call.expires_at === closes_at;
  const line = (call) =>
    h("li", h("span", named(call)), endsIt(call) ? h("span", { "data-until": closes_at }) : h("span.pill", label(call.status)));
  const more = batch.size - 1 - batch.others.length;
  return ground(
    `One of ${batch.size} calls asked for together`,
    h("ul.siblings", batch.others.map(line), more > 0 && h("li.soft", `and ${more} more`)),
    h("p.soft", "None goes ahead until all are decided.", closes_at && " Another expires first, and ends this one with it."),
  );
}

function comments({ comments = [] }) {
  return comments.map(({ by, text }) => h("p.said", h("b", `${by} commented`), text));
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
    const time = left < 60_000 ? count(Math.floor(left / 1000), "second") : span(left);
    fill(element, left > 0 ? `${time} left` : "Expired");
  }
}

function votes({ votes, voters, required, missing = [{ votes: Math.max(1, required - votes) }] }) {
  const lacking = Math.max(0, ...missing.map((each) => each.votes));
  const dots = Array.from({ length: Math.min(votes + lacking, 10) }, (_, index) => h(index < votes ? "i.given" : "i"));
  // A group's votes count towards a need that names no group, too.
  const ofGroups = Math.max(0, ...missing.filter((each) => each.group).map((each) => each.votes));
  const needs = missing
    .filter((each) => each.group || each.votes > ofGroups)
    .map(({ votes: wanted, group, or_group }) => {
      const from = group ? ` from ${group}${or_group ? ` or ${or_group}` : ""}` : ofGroups ? " in all" : "";
      return `${votes ? `${wanted} more` : count(wanted, "approval")}${from}`;
    });
  const text = `${votes ? `Approved by ${voters.join(", ")}. ` : ""}Needs ${needs.join(", and ")}.`;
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
    const title = `${named({ name, args })} ${outcome}`;
    return h("div.said.result", { tabindex: 0 }, h("b", title), isObject(data) ? fields(data) : asText(data));
  }
  const latest = [
    ...tool_results.map((item) => ({ place: item.messages_before ?? 0, item, draw: result })),
    ...messages.map((item, place) => ({ place, item, draw: said })),
  ]
    .sort((a, b) => a.place - b.place)
    .slice(-SAID_SHOWN);
  if (!latest.length) return h("p.soft", "Nothing has been said.");
  const isCut = messages.length + tool_results.length > SAID_SHOWN;
  const note = isCut && h("p.notice.wait", `Only the latest ${SAID_SHOWN} messages and results are shown. The run has the rest.`);
  return [note, latest.map(({ item, draw }) => draw(item)), vaultNote(latest)];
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
  const text = typeof value === "string" ? value : value == null ? "" : asText(value);
  const control = text.includes("\n") ? h("textarea", { rows: 5 }) : h("input");
  control.value = text;
  const shown = control.value; // a browser changes line endings
  function read() {
    if (control.value === shown) return value;
    // An amount or a date comes as text too, but emptied it is no value at all.
    if (!control.value.trim() && (typeof value !== "string" || /^-?\d[\d.:TZ+-]*$/.test(value))) return null;
    if (typeof value === "string" || value == null) return control.value; // the tool's own type reads it
    try {
      return readJson(control, label(name));
    } catch (error) {
      if (isObject(value) || Array.isArray(value)) throw error;
      return control.value; // the tool's own type says what is wrong with it
    }
  }
  return { name, control, read };
}

/** `typed` is what was typed for a request that this one has replaced: a `comment`, and `changes` by name. */
function confirmDecision(approval, how, refresh, typed = {}) {
  const { args, approval_id, run_id } = approval;
  const editors = how === "edit" ? approval.editable.map((name) => editor(name, args[name])) : [];
  const fixed = Object.entries(args).filter(([name]) => !editors.some((each) => each.name === name));
  const comment = h("textarea", { rows: 2, maxlength: 4000 }, typed.comment);
  for (const { name, control } of editors) control.value = typed.changes?.get(name) ?? control.value;
  const [title, action, note] = {
    approve: ["Approve", "Approve", ""],
    edit: ["Edit", "Approve with changes", "The rules check your changes first. Earlier approvals do not carry over to them."],
    deny: ["Deny", "Deny", "One denial is final."],
  }[how];
  const changed = () => editors.filter(({ name, read }) => JSON.stringify(read()) !== JSON.stringify(args[name]));

  async function send() {
    const body = { decision: how === "deny" ? "deny" : "approve", comment: comment.value };
    const edited = changed();
    if (how === "edit") {
      if (!edited.length) throw new Problem("unchanged", "You have not changed anything yet.");
      Object.assign(body, { args: Object.fromEntries(edited.map(({ name, read }) => [name, read()])), ask_rules: true });
    }
    try {
      const { counted } = await post(`/approvals/${approval_id}`, body);
      const [text, tone] = counted === false ? ["You had already approved, so this did not count.", "wait"] : ["Your decision counted.", "good"];
      return { text, tone, run_id, follow: () => get(`/approvals/${approval_id}/outcome`), onchange: refresh };
    } catch (error) {
      const draft = { comment: comment.value, changes: new Map(edited.map(({ name, control }) => [name, control.value])) };
      throw explained(error, (next) => (dialog.close(), decide(next, how, refresh, draft)));
    } finally {
      refresh();
    }
  }

  const asked = (value) => `Asked for: ${value == null || value === "" ? "nothing" : asText(value)}`;
  const dialog = ask({
    title: `${title}: ${subject(approval)}`,
    content: [
      whose(approval),
      how !== "deny" && repeatWarning(approval),
      // With the focus here, and not in the comment, a phone's keyboard does not cover what is being decided.
      h("div.subject", { tabindex: -1, autofocus: how !== "edit" }, fields(Object.fromEntries(fixed))),
      edits(approval),
      editors.map(({ name, control }) => field(label(name), control, asked(args[name]))),
      field("Comment (optional)", comment),
      note && h("p.soft", note),
    ],
    action,
    tone: how === "deny" ? "danger" : "good",
    send,
  });
}

/** A vote's refusal in an approver's words. `goOn` is given the request that has replaced this one. */
function explained(error, goOn) {
  const next = error.outcome?.open_approval_id;
  if (next) error.offer = button("link", "See the new request", () => goOn({ approval_id: next, truncated: true }));
  if (error.code === "edit_rejected") error.message += ". Nothing has changed, and the request is still open.";
  error.message = REFUSALS.get(error.code) ?? error.message;
  return error;
}

// The list of runs. Its filters and page are in its address, and it is found again as it was left.

import { get, list } from "./api.js";
import { button, fill, h, update, updateEach } from "./dom.js";
import { PAUSES, date, label, status } from "./format.js";
import { startRun } from "./start.js";

const PAGE = 50;
const CHOSEN = ["workflow", "status", "paused_for"];
const TYPED = { key: "Business key", principal: "Principal" };
const FILTERS = [...CHOSEN, ...Object.keys(TYPED)];
const STATUSES = ["running", "paused", "completed", "failed", "rejected", "cancelled"];

/** Where the list was left. `earlier` has, for each page's cursor, that of the page before: the API only goes one way. */
const place = JSON.parse(sessionStorage.getItem("list")) ?? { address: "#/runs", top: 0, earlier: {} };

export const lastList = () => place.address;

export function runsView({ refresh }, query) {
  const [rows, foot] = [h("div.rows", { role: "list", "aria-label": "Runs" }), h("div", h("p.soft", "Loading…"))];
  const start = button("primary", "Start a run", () => startRun(workflows, query.get("workflow")));
  let workflows, isDrawn;
  start.disabled = true;

  function address(changes) {
    const merged = Object.entries({ ...Object.fromEntries(query), ...changes }).filter(([, value]) => value);
    return `#/runs?${new URLSearchParams(merged)}`;
  }

  function narrow(name) {
    return (event) => {
      // In place, so that the arrow keys can go on through the options.
      history.replaceState(null, "", address({ [name]: event.target.value.trim(), cursor: "" }));
      query = new URLSearchParams(location.hash.split("?")[1]);
      refresh();
    };
  }

  function offer(select, name, all, values, text) {
    const chosen = query.get(name);
    const option = (value) => h("option", { value, selected: value === chosen }, text(value));
    fill(select, h("option", { value: "" }, all), [...new Set([...values, chosen])].filter(Boolean).map(option));
  }

  const [byWorkflow, byStatus, byPause] = CHOSEN.map((name) => h("select", { "aria-label": label(name), onchange: narrow(name) }));
  const searches = Object.entries(TYPED).map(([name, text]) =>
    h("input", { type: "search", "aria-label": text, placeholder: text, maxlength: 256, value: query.get(name), onchange: narrow(name) }),
  );
  offer(byWorkflow, "workflow", "All workflows", [], String);
  offer(byStatus, "status", "All statuses", STATUSES, label);
  offer(byPause, "paused_for", "Paused or not", [...PAUSES.keys()], (reason) => PAUSES.get(reason) ?? reason);

  /** Each workflow has its own keys, so each is asked. */
  async function withKey(asked) {
    const items = [];
    for (const workflow of Object.keys(workflows)) items.push(...(await list("runs", { ...asked, workflow }, 500)).items);
    return { items: items.sort((a, b) => b.created_at.localeCompare(a.created_at)) };
  }

  async function load() {
    if (!workflows) {
      workflows = (await get("/workflows")).workflows;
      offer(byWorkflow, "workflow", "All workflows", Object.keys(workflows).sort(), String);
      start.disabled = false;
    }
    const asked = Object.fromEntries([...FILTERS, "cursor"].map((name) => [name, query.get(name) ?? ""]));
    const isWide = asked.key && !asked.workflow;
    const { items, next } = await (isWide ? withKey(asked) : list("runs", asked, PAGE));
    if (next) place.earlier[next] = asked.cursor;
    updateEach(rows, items, (run) => run.run_id, row);
    update(foot, [asked, next, items.length > 0], () => [
      !items.length && empty(asked),
      h(
        "nav.buttons",
        { "aria-label": "Pages" },
        asked.cursor && h("a.button", { href: address({ cursor: place.earlier[asked.cursor] }) }, "Newer"),
        next && h("a.button", { href: address({ cursor: next }) }, "Older"),
      ),
    ]);
    if (!isDrawn && rows.isConnected && address() === place.address) scrollTo(0, place.top);
    isDrawn = true;
    return isWide ? 30 : 5;
  }

  function leave() {
    if (isDrawn) sessionStorage.setItem("list", JSON.stringify(Object.assign(place, { address: address(), top: scrollY })));
  }

  const head = [h("header.head", h("h1", "Runs"), start), h("div.buttons.filters", byWorkflow, byStatus, byPause, searches)];
  return { title: "Runs", element: h("div.stack", head, rows, foot), load, leave };
}

function row(run) {
  return h(
    "div",
    { role: "listitem" },
    h(
      "a.row",
      { href: `#/runs/${run.run_id}` },
      h("span", h("b", run.workflow), h("small.code", run.key ?? run.run_id)),
      h("span", status(run)),
      h("span", h("span.soft", "at "), run.stage),
      h("span", h("span.soft", run.parent_run_id ? "fork, for " : "for "), run.principal),
      h("span.soft", date(run.created_at)),
    ),
  );
}

function empty(asked) {
  const title = asked.cursor ? "No older runs" : FILTERS.some((name) => asked[name]) ? "No runs match" : "No runs yet";
  const hint = asked.key || asked.principal ? "A key or a principal must be given whole." : "Runs appear here as soon as they start.";
  return h("div.card.empty", h("h2", title), !asked.cursor && h("p", hint));
}

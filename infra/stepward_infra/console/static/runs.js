// The list of runs, and starting one.

import { get, list, post } from "./api.js";
import { ask, field, jsonBox, readJson } from "./dialog.js";
import { fill, h, update, updateEach } from "./dom.js";
import { PAUSES, date, label, status } from "./format.js";

const PAGE = 50;
const FILTERS = ["workflow", "status", "paused_for"];
const STATUSES = ["running", "paused", "completed", "failed", "rejected", "cancelled"];
/** For each page's cursor, that of the page before: the API only goes one way. */
const earlier = new Map();

export function runsView({ refresh }, query) {
  const [rows, foot] = [h("div.rows", { role: "list", "aria-label": "Runs" }), h("div", h("p.soft", "Loading…"))];
  const start = h("button.primary", { type: "button", disabled: true, onclick: () => startRun(workflows) }, "Start a run");
  let workflows;

  function address(changes) {
    const merged = Object.entries({ ...Object.fromEntries(query), ...changes }).filter(([, value]) => value);
    return `#/runs?${new URLSearchParams(merged)}`;
  }

  function narrow(name) {
    return (event) => {
      // In place, so that the arrow keys can go on through the options.
      history.replaceState(null, "", address({ [name]: event.target.value, cursor: "" }));
      query = new URLSearchParams(location.hash.split("?")[1]);
      refresh();
    };
  }

  const filter = (name) => h("select", { "aria-label": label(name), onchange: narrow(name) });

  function offer(select, name, all, values, text) {
    const chosen = query.get(name);
    const option = (value) => h("option", { value, selected: value === chosen }, text(value));
    fill(select, h("option", { value: "" }, all), [...new Set([...values, chosen])].filter(Boolean).map(option));
  }

  const [byWorkflow, byStatus, byPause] = FILTERS.map(filter);
  const byKey = h("input", { type: "search", "aria-label": "Business key", placeholder: "Business key", onchange: narrow("key") });
  byKey.value = query.get("key") ?? "";
  offer(byWorkflow, "workflow", "All workflows", [], String);
  offer(byStatus, "status", "All statuses", STATUSES, label);
  offer(byPause, "paused_for", "Paused or not", [...PAUSES.keys()], (reason) => PAUSES.get(reason) ?? reason);

  async function load() {
    if (!workflows) {
      workflows = Object.keys((await get("/workflows")).workflows).sort();
      offer(byWorkflow, "workflow", "All workflows", workflows, String);
      start.disabled = false;
    }
    const asked = Object.fromEntries([...FILTERS, "cursor"].map((name) => [name, query.get(name) ?? ""]));
    byKey.style.display = asked.workflow ? "" : "none"; // each workflow has its own keys
    asked.key = asked.workflow && (query.get("key") ?? "");
    const { items, next } = await list("runs", asked, PAGE);
    if (next) earlier.set(next, asked.cursor);
    updateEach(rows, items, (run) => run.run_id, row);
    update(foot, [asked, next, items.length > 0], () => [
      !items.length && empty(asked),
      h(
        "nav.buttons",
        { "aria-label": "Pages" },
        asked.cursor && h("a.button", { href: address({ cursor: earlier.get(asked.cursor) }) }, "Newer"),
        next && h("a.button", { href: address({ cursor: next }) }, "Older"),
      ),
    ]);
    return 5;
  }

  const head = h("header.head", h("h1", "Runs"), h("div.buttons", byWorkflow, byKey, byStatus, byPause, start));
  return { title: "Runs", element: h("div.stack", head, rows, foot), load };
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

function empty({ workflow, status, paused_for, cursor }) {
  const title = cursor ? "No older runs" : workflow || status || paused_for ? "No runs match" : "No runs yet";
  return h("div.card.empty", h("h2", title), !cursor && h("p", "Runs appear here as soon as they start."));
}

function startRun(workflows) {
  const workflow = h("select", workflows.map((name) => h("option", name)));
  const [message, context] = [h("textarea", { rows: 3 }), jsonBox('{"tier": "gold"}')];
  ask({
    title: "Start a run",
    content: [
      field("Workflow", workflow),
      field("Message", message, "What the user says first."),
      field("Context (optional)", context, "The run's first state, as JSON."),
    ],
    action: "Start",
    async send(key) {
      const body = { workflow: workflow.value, message: message.value || undefined };
      const run = await post("/runs", { ...body, context: readJson(context, "The context") }, key);
      location.hash = `#/runs/${run.run_id}`;
    },
  });
}

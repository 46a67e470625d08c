// A run's timeline. It holds every entry, and draws the latest few hundred that match.

import { button, fill, h } from "./dom.js";
import { clock, day, dollars, label, latency, number } from "./format.js";

const WINDOW = 200;
const GROUPS = {
  Everything: null,
  Messages: ["user", "assistant"],
  "Model and tools": ["model", "tool"],
  Decisions: ["policy", "approval", "stage", "operator", "move", "check", "ending"],
  "Signals and undo": ["signal", "undo"],
};

export function timelinePanel(showRecord) {
  const entries = [];
  const [items, headings] = [new WeakMap(), new WeakMap()];
  const once = (cache, entry, make) => cache.get(entry) ?? cache.set(entry, make()).get(entry);
  const group = h("select", { "aria-label": "Show", onchange: reset }, Object.keys(GROUPS).map((name) => h("option", name)));
  const search = h("input", { type: "search", "aria-label": "Search the timeline", placeholder: "Search", oninput: reset });
  const earlier = button("link", "", () => {
    limit += WINDOW;
    draw();
  });
  const [list, none] = [h("ol.timeline"), h("p.soft", { hidden: true }, "Nothing matches.")];
  let limit = WINDOW;
  earlier.hidden = true;

  function reset() {
    limit = WINDOW;
    draw();
  }

  function draw() {
    const [kinds, words] = [GROUPS[group.value], search.value.trim().toLowerCase()];
    const found = entries.filter((each) => (!kinds || kinds.includes(each.kind)) && searched(each).includes(words));
    const first = entries.find((each) => each.at);
    const isLong = first && day(first.at) !== day(entries.at(-1).at);
    let today;
    const wanted = found.slice(-limit).flatMap((entry) => {
      const line = once(items, entry, () => item(entry, showRecord));
      if (!isLong || !entry.at || day(entry.at) === today) return line;
      today = day(entry.at);
      return [once(headings, entry, () => h("li.day", today)), line];
    });
    // Items that stay are not touched, so they keep their focus and selection.
    const kept = new Set(wanted);
    for (const child of [...list.children]) if (!kept.has(child)) child.remove();
    let next = list.firstChild;
    for (const child of wanted) {
      if (child === next) next = next.nextSibling;
      else list.insertBefore(child, next);
    }
    earlier.hidden = found.length <= limit;
    fill(earlier, `Show earlier (${number(found.length - limit)} more)`);
    none.hidden = found.length > 0;
  }

  function add(more) {
    for (const entry of more) entries.push(entry);
    draw();
  }

  const head = h("header", h("h2", "Timeline"), h("div.buttons", group, search));
  return { element: h("section.card", { "aria-label": "Timeline" }, head, earlier, list, none), add };
}

const written = ({ name, args }) => `${name}(${args})`;
const searched = ({ text, calls, branch, actor }) => [text, ...calls.map(written), branch, actor].join(" ").toLowerCase();

function item(entry, showRecord) {
  const { kind, calls, branch, seq, inherited } = entry;
  const notes = [
    inherited && "inherited",
    branch && (entry.item === undefined ? `branch ${branch}` : `${branch.split("#")[0]}, on item ${entry.item}`),
    entry.actor && `by ${entry.actor}`,
    entry.ms !== null && latency(entry.ms),
    entry.tokens && `${number(entry.tokens.input)} tokens in, ${number(entry.tokens.output)} out`,
    entry.tokens && dollars(entry.cost),
  ].filter(Boolean);
  const name = `State at record ${seq}${inherited ? ` of ${entry.run_id}` : ""}`;
  const open = { type: "button", "aria-label": name, onclick: () => showRecord(entry.run_id, seq) };
  return h(
    `li.${entry.tone}.${kind === "user" || kind === "assistant" ? kind : ""}`,
    h("span.kind", { title: `In ${entry.stage}` }, label(kind)),
    h(
      "div",
      h("p.text", entry.text),
      calls.map((call) => h("p.call.code", written(call))),
      notes.length > 0 && h("small", notes.join(" · ")),
    ),
    h("small.when", entry.at && [clock(entry.at), h("button.link", open, `#${seq}`)]),
  );
}

// The approvals inbox.

import { list } from "./api.js";
import { approvalCard, closing, tick } from "./approval.js";
import { button, fill, h, update, updateEach } from "./dom.js";
import { count, number } from "./format.js";

const PAGE = 50;

export function inboxView({ refresh, showWaiting }) {
  const [summary, damaged, cards, foot] = [h("p.soft", "Loading…"), h("div"), h("div.stack"), h("div")];
  let [limit, waiting] = [PAGE, []];

  function more() {
    limit += PAGE;
    draw();
  }

  /** A card keeps its place once it is drawn, so that a new request never moves a button from under the pointer. */
  function draw() {
    const byId = new Map(waiting.map((each) => [each.approval_id, each]));
    const drawn = [...cards.children].map((card) => byId.get(card.dataset.id)).filter(Boolean);
    const shown = [...new Set([...drawn, ...waiting.slice(0, limit)])];
    const part = shown.length < waiting.length ? ` These are the ${number(shown.length)} nearest to expiry.` : "";
    fill(summary, waiting.length > 0 && `${count(waiting.length, "request")} to decide.${part}`);
    updateEach(cards, shown, (each) => each.approval_id, (each) => approvalCard(each, refresh));
    update(foot, [waiting.length > 0, Boolean(part)], ([some, hidden]) => [
      hidden && button("", "Show more", more),
      !some && h("div.card.empty", h("h2", "Nothing is waiting for you"), h("p", "New requests will appear here.")),
    ]);
    tick(cards);
  }

  /** The API lists by the age of runs, so only the whole list says which request is the nearest to expiry. */
  async function load() {
    const { items, unreadable } = await list("approvals", {}, Infinity);
    waiting = items.sort((a, b) => new Date(closing(a)) - new Date(closing(b)));
    showWaiting(waiting.length);
    update(damaged, unreadable, () => unreadable.map((id) => h("p.problem", `Run ${id} may be waiting too, but its journal cannot be read.`)));
    draw();
    return 3 * Math.ceil(waiting.length / PAGE) || 3; // each request costs the API a read of its run
  }

  const element = h("div.narrow.stack", h("header", h("h1", "Approvals"), summary), damaged, cards, foot);
  return { title: "Approvals", element, load };
}

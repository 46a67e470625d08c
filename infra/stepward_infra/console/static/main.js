// The frame: routes, polling, and who is acting.

import { Problem, list, session, settings } from "./api.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { inboxView } from "./inbox.js";
import { runView } from "./run.js";
import { lastList, runsView } from "./runs.js";

const byId = (id) => document.getElementById(id);
const BADGE_LIMIT = 100;
const BADGE_SECONDS = 15;

/** Calls `load` now, and again after the seconds that it returns, while the page is visible. One call at a time. */
function poller(load, report) {
  let timer, stopped;
  let queue = Promise.resolve();
  async function once() {
    clearTimeout(timer);
    if (stopped) return;
    let seconds = 5;
    try {
      seconds = await load();
      if (!stopped) report(null);
    } catch (error) {
      if (!(error instanceof Problem)) reportError(error);
      if (!stopped) report(error);
      if ([404, 422].includes(error.status)) return; // asking again would not help
    }
    timer = setTimeout(() => document.hidden || now(), seconds * 1000);
  }
  const now = () => (queue = queue.then(once));
  return { now, stop: () => (stopped = true) };
}

function trouble(error) {
  const text = error ? sentence(error.message) : "";
  if (byId("trouble").textContent !== text) fill(byId("trouble"), text);
  byId("trouble").hidden = !error;
}

function showWaiting(number) {
  fill(byId("waiting"), number >= BADGE_LIMIT ? `${BADGE_LIMIT - 1}+` : number);
  byId("waiting").hidden = !number;
}

async function countWaiting() {
  if (!location.hash.startsWith("#/approvals")) showWaiting((await list("approvals", {}, BADGE_LIMIT)).items.length);
  return BADGE_SECONDS;
}

const badge = poller(countWaiting, () => {});
let page, view;

/** A view is { title, element, load }, and perhaps `leave`. It calls `refresh` once it has changed something. */
function route() {
  page?.stop();
  view?.leave?.();
  trouble(null);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const [path, search] = location.hash.slice(1).split("?");
  const [, section, runId] = path.split("/");
  const frame = { refresh: () => void (page.now(), badge.now()), showWaiting };
  const inbox = section === "approvals";
  view = inbox
    ? inboxView(frame)
    : runId
      ? runView(frame, encodeURIComponent(runId))
      : runsView(frame, new URLSearchParams(search));
  byId("to-runs").href = inbox || runId ? lastList() : "#/runs";
  byId("to-runs").ariaCurrent = inbox ? null : "page";
  byId("to-approvals").ariaCurrent = inbox ? "page" : null;
  document.title = `${view.title} · Stepward`;
  fill(byId("view"), view.element);
  if (page) byId("view").focus({ preventScroll: true });
  scrollTo(0, 0);
  page = poller(view.load, trouble);
  page.now();
}

function actingAs(first) {
  session.principal = sessionStorage.getItem("principal") ?? first;
  const oninput = (event) => sessionStorage.setItem("principal", (session.principal = event.target.value.trim()));
  const input = h("input", { value: session.principal, placeholder: "anyone", maxlength: 256, oninput });
  return h("label", h("span", "Acting as"), input);
}

async function start() {
  // The key comes in the fragment, which no request carries, and leaves the address bar at once.
  const given = location.hash.match(/^#key=([\w-]+)$/);
  if (given) {
    localStorage.setItem("key", given[1]);
    history.replaceState(null, "", "#/runs");
  }
  session.key = localStorage.getItem("key") ?? "";
  try {
    const { api, dev, principal } = await settings();
    fill(byId("who"), dev ? actingAs(principal) : h("span.soft", { title: api }, new URL(api).host));
  } catch (error) {
    return trouble(error);
  }
  route();
  badge.now();
}

history.scrollRestoration = "manual"; // the browser's own would come before a view has loaded
addEventListener("pagehide", () => view?.leave?.());
addEventListener("hashchange", () => (page && !location.hash.startsWith("#key=") ? route() : start()));
document.addEventListener("visibilitychange", () => document.hidden || (page?.now(), badge.now()));
start();

// Values in the words that people use.

import { h } from "./dom.js";

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const label = (name) => sentence(name.replaceAll("_", " ").trim());
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const asText = (value) => (value && typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function dollars(value) {
  return value > 0 && value < 0.0001 ? "<$0.0001" : `$${value.toFixed(value < 1 ? 4 : 2)}`;
}

export function latency(ms) {
  return ms < 1000 ? `${ms} ms` : ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : span(ms);
}

/** Rounded down, so that nobody is promised time that they do not have. */
export function span(ms) {
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 1) return "less than a minute";
  if (minutes < 120) return count(minutes, "minute");
  return minutes < 48 * 60 ? count(Math.floor(minutes / 60), "hour") : count(Math.floor(minutes / 1440), "day");
}

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "full" });

export const day = (iso) => DAY.format(new Date(iso));
export const date = (iso) => h("time", { datetime: iso, title: iso }, DATE.format(new Date(iso)));
export const clock = (iso) => h("time", { datetime: iso, title: iso }, CLOCK.format(new Date(iso)));

export const PAUSES = new Map([
  ["approval", "Waiting for approval"],
  ["reply", "Waiting for a reply"],
  ["signal", "Waiting for a signal"],
  ["outcome_unknown", "Outcome unknown"],
  ["breakpoint", "At a breakpoint"],
  ["request", "Paused"],
  ["worker", "Waiting for its worker"],
]);
const TONES = { running: "busy", paused: "wait", completed: "good", failed: "bad", rejected: "bad" };

export const isOpen = (run) => ["running", "paused"].includes(run.status);

export function status({ status, paused_for, requested }) {
  const pause = paused_for && (PAUSES.get(paused_for) ?? `Waiting for ${paused_for.replaceAll("_", " ")}`);
  if (requested === "cancel") return h("span.pill.wait", "Being cancelled", pause && `: ${pause.toLowerCase()}`);
  if (requested === "pause" && paused_for !== "breakpoint") return h("span.pill.wait", pause ? `${pause}, then pausing` : "Pausing");
  return h(`span.pill.${TONES[status] ?? ""}`, pause || label(status));
}

const DELAYS = new Map([
  ["throttle", "waiting, as the model is throttled"],
  ["outage", "waiting for a model or a tool that cannot be reached"],
]);

/** What a run is doing that its status does not say. */
export function doing({ activity }) {
  const { doing, tools, until, items, undoing, waiting_for } = activity ?? {};
  const parts = [
    undoing && "undoing its effects",
    items && `${number(items.done)} of ${count(items.count, "item")} done`,
    doing === "model" && "asking the model",
    doing === "tools" && `running ${tools.join(", ")}`,
    DELAYS.get(waiting_for),
    doing === "sleeping" && `sleeping until ${DATE.format(new Date(until))}`,
  ];
  return sentence(parts.filter(Boolean).join(" · "));
}

export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

function readable(value) {
  if (value === null) return h("i.soft", "none");
  if (value === "" || (typeof value === "object" && !Object.keys(value).length)) return h("i.soft", "empty");
  if (Array.isArray(value)) return h("ul", value.map((item) => h("li", readable(item))));
  return isObject(value) ? fields(value, String) : asText(value);
}

/** An object as a list of names and values, to any depth, with no brackets or quotes. An inner key may be data, such as a payee, so it stays as it is. */
export function fields(object, name = label) {
  const row = ([key, value]) => h("div", h("dt", name(key)), h("dd", readable(value)));
  return h("dl.fields", Object.entries(object).map(row));
}

// What an action came to: a receipt at the foot of the page, or a refusal with what happened instead.

import { button, h, update } from "./dom.js";
import { date, isObject, label, sentence } from "./format.js";

const KEPT = 3;
const POLL_SECONDS = [0.3, 0.7, 1, 2, 2, 4, 5];
const FINAL = ["happened", "failed", "not_run"];
const TONES = { due: "busy", sent: "busy", failed: "bad", unknown: "bad", not_run: "bad" };
const DIGITS = "in plain digits, with no commas, spaces or currency sign";
/** pydantic's reasons, each as the rest of a sentence that begins with the field's name. */
const PLAIN = [
  [/^Input should be a (valid )?(decimal|number).*|^Decimal input should be.*/, `must be a number ${DIGITS}, such as 1200 or 1200.50`],
  [/^Input should be a valid integer.*/, `must be a whole number ${DIGITS}, such as 1200`],
  [/^Input should be a valid (date|datetime)\b.*/, "must be a date, such as 2026-04-03"],
  [/^Input should be a valid string.*/, "must be text"],
  [/^Input should be a valid boolean.*/, "must be true or false"],
  [/^Input should be greater than or equal to (.*)/, "must be $1 or more"],
  [/^Input should be less than or equal to (.*)/, "must be $1 or less"],
  [/^Input should be greater than /, "must be more than "],
  [/^String should have at least 1 character$|^Field required$/, "is needed"],
  [/^String should match pattern .*/, "is not in the form that is needed"],
  [/^Extra inputs are not permitted$|^There is no such field$/, "is not a field that this takes"],
  [/^Decimal input should have no more than (\d+ decimal places?)/, "may have $1 at most"],
  [/^(?:Input|Decimal input|String|List|Value) should (be a valid |be |have )/, (_, verb) => `must ${verb.replace("valid ", "")}`],
];

function plain(message) {
  const reworded = (finding) => {
    const [, place, reason] = finding.match(/^(?:the state does not fit \w+: )?([\w.[\]]+): (.*)$/s) ?? [];
    const [pattern, words] = (reason && PLAIN.find(([pattern]) => pattern.test(reason))) || [];
    return pattern ? `${label(place)} ${reason.replace(pattern, words)}` : finding;
  };
  return sentence(message.split("; ").map(reworded).join("; ")).replace(/(?<![.?!])$/, ".");
}

/** A call's arguments, on one line. */
export function inline(args) {
  const written = (value) => (value === null ? "none" : typeof value === "string" ? value || "empty" : JSON.stringify(value));
  return isObject(args) ? Object.entries(args).map(([name, value]) => `${label(name)}: ${written(value)}`).join(", ") : "";
}

function told({ text, by = [], at, comment, call, event }) {
  const args = inline(call?.args);
  return [
    h("p", text),
    call?.reason && event !== "denied" && h("p", `Reason: ${call.reason}`),
    comment && h("p.text", `${by[0]}: “${comment}”`),
    (args || at) && h("small.soft", args.length > 200 ? `${args.slice(0, 200)}…` : args, args && at && " · ", at && date(at)),
  ];
}

const runLink = (id) => id && !location.hash.startsWith(`#/runs/${id}`) && h("a", { href: `#/runs/${id}` }, "Open the run");

/** A Problem, for people. `error.lead` replaces the first words, and `error.offer` is a button that leads on. */
export function refusal({ message, outcome, lead = "This came too late, and changed nothing.", offer }) {
  if (!outcome) return h("p", plain(message));
  return h("div.outcome", h("b", lead), told(outcome), h("div.links", offer, runLink(outcome.run_id)));
}

/**
 * Shows { text, run_id, tone } until it is dismissed. Good news also makes way for newer.
 * `follow` gives an approval's outcome, which is kept true for as long as it is shown. `onchange` hears of each change.
 */
export function receipt({ text, content = h("p", h("b", text)), run_id, tone = "good", links, follow, onchange }) {
  const [all, more] = [document.getElementById("receipts"), h("div.outcome")];
  const dismiss = button("link", "Dismiss", () => element.remove());
  const element = h(`div.receipt.${tone}`, content, follow && more, h("div.links", links, runLink(run_id), dismiss));
  const settled = [...all.querySelectorAll(".receipt.good")];
  for (const old of settled.slice(0, innerWidth < 640 ? undefined : 1 - KEPT)) old.remove();
  all.prepend(element);
  all.scrollTop = 0;
  if (follow) keepUp(element, more, { tone, follow, onchange });
  return element;
}

async function keepUp(element, more, { tone, follow, onchange }) {
  function draw(outcome) {
    onchange();
    return outcome ? told(outcome) : h("p", "What came of it cannot be read just now.");
  }
  element.className = "receipt busy";
  for (let round = 0; element.isConnected; round++) {
    if (!round || !document.hidden) {
      const answer = await follow().catch((error) => ({ error }));
      const outcome = answer.error ? null : answer;
      const status = outcome?.call?.status;
      update(more, [outcome], () => draw(outcome));
      element.className = `receipt ${outcome ? (outcome.event !== "denied" && TONES[status]) || tone : "wait"}`;
      if (outcome ? FINAL.includes(status) || (!status && outcome.event !== "open") : answer.error.status === 404) return;
    }
    await new Promise((resolve) => setTimeout(resolve, (POLL_SECONDS[round] ?? POLL_SECONDS.at(-1)) * 1000));
  }
}

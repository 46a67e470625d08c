// Forms. Whatever changes a run is sent from one, and a refusal leaves it open with what was typed.

import { Problem, parse } from "./api.js";
import { button, fill, h } from "./dom.js";
import { receipt, refusal } from "./outcome.js";

let fieldCount = 0;

export function field(name, control, hint) {
  control.id = `field-${++fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div.field", h("label", { for: control.id }, name), control, help);
}

export const choice = (control, text) => h("label.choice", control, h("span", text));
export const jsonBox = (placeholder) => h("textarea.code", { rows: 3, spellcheck: "false", placeholder });

/** What was typed as JSON, or undefined if that is nothing. */
export function readJson(control, name) {
  try {
    return control.value.trim() ? parse(control.value) : undefined;
  } catch (error) {
    throw new Problem("invalid_json", `${name} is not valid JSON: ${error.message}`);
  }
}

/**
 * `send` gets an idempotency key, which stays the same until it succeeds, so that trying again is safe.
 * It returns what `receipt` takes, or throws a Problem. Either is shown, even if the form has left the page by then.
 */
export function form(content, buttons, send) {
  const problem = h("div.problem", { role: "alert" });
  let key = crypto.randomUUID();
  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    fill(problem);
    const dialog = element.closest("dialog");
    let interim;
    const onclose = () => (interim = receipt({ text: `${dialog.ariaLabel} · Closing does not take it back. Still sending…`, tone: "wait" }));
    dialog?.addEventListener("close", onclose);
    try {
      const done = await send(key);
      key = crypto.randomUUID();
      dialog?.close();
      if (typeof done?.text === "string") receipt(done);
      else if (interim) receipt({ text: `${dialog.ariaLabel} · It went through.` });
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      refuse(error, dialog);
    } finally {
      dialog?.removeEventListener("close", onclose);
      interim?.remove();
      element.ariaBusy = "false";
    }
  }
  function refuse(error, dialog) {
    fill(problem, refusal(error));
    problem.scrollIntoView({ block: "nearest" });
    if (dialog && !dialog.open) {
      const reopen = button("link", "Back to what I typed", () => (kept.remove(), show(dialog)));
      const kept = receipt({ tone: "bad", content: [h("b", dialog.ariaLabel), refusal(error)], links: reopen });
    } else if (!dialog && !element.isConnected) {
      const typed = [...element.querySelectorAll("textarea")].map(({ value }) => h("p.said", h("b", "You typed"), value));
      receipt({ tone: "bad", content: [refusal(error), typed] });
    }
  }
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  }
  const element = h("form", { onsubmit, onkeydown }, content, problem, h("div.buttons", buttons));
  return element;
}

function show(dialog) {
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function modal(title, ...content) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.open || dialog.remove() }, h("h2", title), content);
  return show(dialog);
}

/** Ask, in a dialog, before calling `send`. The dialog closes once that succeeds. */
export function ask({ title, content, action, tone = "primary", send }) {
  const buttons = [h(`button.${tone}`, action), button("", "Go back", () => dialog.close())];
  const dialog = modal(title, form(content, buttons, send));
  return dialog;
}

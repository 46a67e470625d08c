// Replying to a run. The panel outlasts the question, so that what has been typed is never lost.

import { post } from "./api.js";
import { field, form } from "./dialog.js";
import { fill, h, update } from "./dom.js";
import { fields, label } from "./format.js";

/** All that the run has said since the user last did, with what its model said beside its calls. */
function unanswered({ messages, remarks = [] }) {
  const from = messages.findLastIndex((each) => each.role === "user") + 1;
  const said = [...remarks.map((each) => [each.messages_before, each.content]), ...messages.map((each, at) => [at, each.content])];
  return said.filter(([at]) => at >= from).sort(([a], [b]) => a - b).map(([, content]) => content);
}

function confirmation({ name, args }, owner) {
  const how = `Only ${owner} can answer. “Yes” lets this go ahead, and a reply that is not a plain yes stops it.`;
  return [h("h2", `To confirm: ${label(name)}`), fields(args), h("p.soft", how)];
}

/** `show` takes the run each time that it is read. */
export function replyPanel(refresh) {
  const [asked, notice] = [h("div.stack"), h("p.notice.wait", { role: "status" })];
  const message = h("textarea", { rows: 2, required: true, oninput });
  // The run as it was shown when this draft was begun. The API refuses the reply if it has asked anything since.
  let run, seen;
  let sending = false;

  const question = (of) => JSON.stringify([of.messages, of.pending_confirmation?.confirmation_id]);

  function oninput() {
    seen = message.value ? (seen ?? run) : undefined;
    warn();
  }

  function warn() {
    const isWaiting = run.paused_for === "reply";
    const hasChanged = seen && question(seen) !== question(run);
    const text = isWaiting ? hasChanged && "The run has gone on since you began to type." : "The run is not waiting for a reply now.";
    update(notice, text, () => text);
    notice.hidden = !text || sending;
  }

  async function send(key) {
    const { run_id, seq, pending_confirmation } = seen ?? run;
    const body = { message: message.value, answering: seq, confirmation_id: pending_confirmation?.confirmation_id };
    sending = true;
    try {
      await post(`/runs/${run_id}/messages`, body, key);
      [message.value, seen] = ["", undefined];
    } catch (error) {
      if (error.status === 409) seen = undefined; // they have been told, so the draft is now for what is shown next
      throw error;
    } finally {
      sending = false;
      refresh();
    }
  }

  function show(latest) {
    run = latest;
    if (message.value) seen ??= run;
    const isWaiting = run.paused_for === "reply";
    element.hidden = !isWaiting && !message.value;
    if (element.hidden) fill(element.querySelector(".problem"));
    update(asked, isWaiting && [unanswered(run), run.pending_confirmation], () =>
      isWaiting && [
        unanswered(run).map((text) => h("p.said", h("b", "Assistant"), text)),
        run.pending_confirmation && confirmation(run.pending_confirmation, run.principal),
      ],
    );
    warn();
  }

  const reply = form(field("Your reply", message), h("button.primary", "Send"), send);
  const element = h("section.card.edge.wait.urgent", { "aria-label": "Reply", hidden: true }, asked, notice, reply);
  return { element, show };
}

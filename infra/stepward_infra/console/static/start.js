// Starting a run, with the context that its workflow needs.

import { Problem, post } from "./api.js";
import { ask, field } from "./dialog.js";
import { fill, h } from "./dom.js";
import { isObject } from "./format.js";
import { jsonField, propertyField } from "./shape.js";

/** A field for each thing that `State` requires or the first stage reads, and a box for the rest. */
function contextForm({ graph, schemas }) {
  const schema = schemas?.context ?? {};
  const first = graph.stages?.find((stage) => stage.name === graph.initial);
  const read = [...(first?.requires ?? []), first?.items].filter(Boolean).map((path) => path.split(".")[0]);
  const needed = new Map([...(schema.required ?? []), ...read].map((name) => [name, propertyField(name, schema)]));
  for (const name of schema.required ?? []) needed.get(name).control.required = true;
  const others = Object.entries(schema.properties ?? {}).filter(([name]) => !needed.has(name));
  const shape = others.length ? { type: "object", properties: Object.fromEntries(others) } : undefined;
  const rest = jsonField(`${needed.size ? "More context" : "Context"} (optional)`, "The run's first state", shape, schema);
  function value() {
    const more = rest.read() ?? {};
    if (!isObject(more)) throw new Problem("invalid_json", "The context must be a JSON object, in braces.");
    const given = [...needed].map(([name, each]) => [name, each.read()]).filter(([, value]) => value !== undefined);
    return given.length + Object.keys(more).length ? { ...more, ...Object.fromEntries(given) } : undefined;
  }
  return { elements: [...needed.values(), rest].map((each) => each.element), value };
}

export function startRun(workflows, chosen) {
  const names = Object.keys(workflows).sort();
  const workflow = h("select", { onchange: choose }, names.map((name) => h("option", { selected: name === chosen }, name)));
  const [message, businessKey, context] = [h("textarea", { rows: 3 }), h("input", { maxlength: 256 }), h("div.stack")];
  const forms = new Map(); // what was typed for a workflow is there on coming back to it

  function choose() {
    if (!forms.has(workflow.value)) forms.set(workflow.value, contextForm(workflows[workflow.value]));
    fill(context, forms.get(workflow.value).elements);
  }

  choose();
  ask({
    title: "Start a run",
    content: [
      field("Workflow", workflow),
      field("Message", message, "What the user says first."),
      context,
      field("Business key (optional)", businessKey, "A workflow runs once for each, such as an invoice's number."),
    ],
    action: "Start",
    async send(key) {
      const body = { workflow: workflow.value, message: message.value || undefined, key: businessKey.value || undefined };
      const run = await post("/runs", { ...body, context: forms.get(workflow.value).value() }, key);
      location.hash = `#/runs/${run.run_id}`;
      return run.seq > 0 && { text: "This run had been started already, so no other was.", run_id: run.run_id, tone: "wait" };
    },
  });
}

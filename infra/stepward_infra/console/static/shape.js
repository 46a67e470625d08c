// What a JSON Schema asks for: in words, and as the control that takes such a value.

import { Problem } from "./api.js";
import { field, jsonBox, readJson } from "./dialog.js";
import { h } from "./dom.js";
import { asText, label } from "./format.js";

const TYPES = { string: "text", integer: "whole number", number: "number", boolean: "true or false", null: "null" };
const DEPTH = 4;

const resolved = (schema, root) => (schema.$ref ? (root.$defs?.[schema.$ref.split("/").at(-1)] ?? {}) : schema);

/** Such as {"reference": text, "lines"?: [whole number, …]}, where ? marks what may be left out. */
export function shapeOf(given, root = given, depth = 0) {
  const schema = resolved(given, root);
  const inner = (each) => shapeOf(each, root, depth + 1);
  const options = schema.anyOf ?? schema.oneOf;
  if (depth > DEPTH) return "…";
  if (options) return [...new Set(options.map(inner))].join(" or ");
  if (schema.enum || schema.const !== undefined) return (schema.enum ?? [schema.const]).map((each) => JSON.stringify(each)).join(" or ");
  if (schema.type === "array") return `[${schema.prefixItems?.map(inner).join(", ") ?? `${inner(schema.items ?? {})}, …`}]`;
  if (schema.type !== "object") return schema.format ? `${schema.format} as text` : (TYPES[schema.type] ?? "anything");
  const entry = ([name, each]) => `${JSON.stringify(name)}${schema.required?.includes(name) ? "" : "?"}: ${inner(each)}`;
  return `{${Object.entries(schema.properties ?? {}).map(entry).join(", ") || "…"}}`;
}

/** A box for JSON, over the shape that it must have, if any is declared. */
export function jsonField(name, about, schema, root = schema) {
  const control = jsonBox();
  const shape = schema && shapeOf(schema, root);
  const hint = shape ? [`${about}, as JSON: `, h("span.code", shape), shape.includes('"?: ') && " (? may be left out)"] : `${about}, as JSON.`;
  return { control, element: field(name, control, hint), read: () => readJson(control, `“${name.replace(" (optional)", "")}”`) };
}

/** The simplest control for one of an object's properties. `read` gives undefined if it is left empty. */
export function propertyField(name, root) {
  const schema = resolved(root.properties?.[name] ?? {}, root);
  const types = (schema.anyOf ?? [schema]).map((each) => resolved(each, root).type).filter((type) => type !== "null");
  const choices = schema.enum ?? (types.join() === "boolean" ? [true, false] : null);
  const isPlain = types.every((type) => ["string", "integer", "number"].includes(type));
  if (!choices && !isPlain) return jsonField(label(name), schema.description ?? "Its value", schema, root);
  const control = choices ? h("select", h("option"), choices.map((each) => h("option", asText(each)))) : h("input");
  function read() {
    if (choices) return choices[control.selectedIndex - 1];
    if (!control.value || types.includes("string")) return control.value || undefined;
    if (/^\s*-?(0|[1-9]\d*)(\.\d+)?\s*$/.test(control.value)) return readJson(control, label(name));
    throw new Problem("invalid_number", `${label(name)} must be a number with no commas or units, such as 1200.`);
  }
  return { control, element: field(label(name), control, schema.description), read };
}

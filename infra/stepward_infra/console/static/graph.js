// The workflow's graph, with the path that the run took, the gates that its proofs name, and its exposure.

import { h, svg } from "./dom.js";
import { sentence } from "./format.js";
import { HEIGHT, layout } from "./layout.js";

const NAME_CHARS = 26;
const PATH_SHOWN = 12;
const SHIELD = "M0-8 7-5.5V0C7 4 4 7 0 8.5-4 7-7 4-7 0V-5.5Z";

export function graphPanel(graph, moves, run) {
  const path = moves.length ? [moves[0].from, ...moves.map((move) => move.to)] : [run.stage];
  const trail = `Path: ${path.length > PATH_SHOWN ? "… → " : ""}${path.slice(-PATH_SHOWN).join(" → ")}`;
  return [
    h("header", h("h2", "Graph")),
    graph ? drawing(graph, moves, new Set(path), run) : h("p.soft", "Only approvers and operators are shown the graph."),
    h("p.soft", trail),
    (graph?.proofs ?? []).map(proof),
  ];
}

/** The most that a hostile model could do with each tool, under the policy that the run is pinned to. */
export function exposurePanel(exposure) {
  const about = h("p.soft", "The most that a hostile model could do. Declared limits count here, and rules do not.");
  return [h("header", h("h2", "Exposure")), about, Object.entries(exposure).map(exposed)];
}

/** A tool's limits, over the whole of its report. */
function exposed([name, report]) {
  const rows = Object.entries(report);
  const totals = rows.filter(([heading]) => /^(calls$|sum of )/.test(heading)).flatMap(([heading, lines]) => lines.map((line) => [heading, line]));
  const limits = totals.filter(([, line]) => !line.endsWith(": unbounded"));
  const whole = rows.map(([heading, lines]) => [h("dt", sentence(heading)), lines.map((line) => h("dd", line))]);
  return h(
    "div.exposure",
    h("p", h("b", name), " ", limits.length < totals.length && h("span.pill.wait", limits.length ? "Partly limited" : "No limit")),
    limits.map(([heading, line]) => h("p", h("span.soft", `${sentence(heading)}, `), line)),
    (report["FREE KEY"] ?? []).map((line) => h("p.notice.bad", line)),
    h("details", h("summary", "The whole report"), h("dl", whole)),
  );
}

const shield = () => [svg("path.shield", { d: SHIELD }), svg("path.tick", { d: "M-3 0-.8 2.4 3.2-2.4" })];

/** Nothing deploys unless its proofs hold, so each claim of a run's graph is proven. */
function proof({ gate, next, targets }) {
  const icon = svg("svg", { viewBox: "-9 -9 18 18", width: 18, height: 18, "aria-hidden": "true" }, shield());
  const route = next ? ["going from ", h("b", gate), " to ", h("b", next)] : ["passing ", h("b", gate)];
  return h("p.proof", icon, h("span", "Proven: nothing reaches ", h("b", targets.join(" or ")), " without ", route, "."));
}

function drawing(graph, moves, visited, run) {
  const gates = new Set((graph.proofs ?? []).map((claim) => claim.gate));
  const taken = new Set(moves.map((move) => `${move.from} ${move.to}`));
  const stages = graph.stages.toSorted((a, b) => (b.name === graph.initial) - (a.name === graph.initial));
  const nodes = stages.map((stage) => {
    const text = stage.name.length > NAME_CHARS ? `${stage.name.slice(0, NAME_CHARS - 1)}…` : stage.name;
    return { id: stage.name, stage, text, width: Math.max(72, 7.6 * text.length + (gates.has(stage.name) ? 46 : 26)) };
  });
  const links = stages.flatMap((stage) =>
    [...Map.groupBy(stage.edges ?? [], (edge) => edge.target)].map(([to, edges]) => ({
      from: stage.name,
      to,
      kinds: edges.map((edge) => edge.kind),
      taken: taken.has(`${stage.name} ${to}`),
    })),
  );
  const { width, height } = layout(nodes, links);

  function box({ id, stage, text, x, y, width }) {
    const about = [`${id}: ${stage.kind}`, stage.tools && `tools: ${stage.tools.join(", ")}`];
    const marks = [visited.has(id) && "visited", id === run.stage && "current", gates.has(id) && "gate"];
    return svg(
      `g.node.${marks.filter(Boolean).join(".")}`,
      { transform: `translate(${x} ${y})`, "data-stage": id },
      svg("title", about.filter(Boolean).join("\n")),
      svg("rect", { x: -width / 2, y: -HEIGHT / 2, width, height: HEIGHT, rx: 9 }),
      gates.has(id) && svg("g", { transform: `translate(${18 - width / 2} 0)` }, shield()),
      svg("text", { x: gates.has(id) ? 10 : 0 }, text),
    );
  }

  function arrow(link) {
    const d = link.points ? curve(link.points) : loop(nodes.find((node) => node.id === link.from));
    const name = `path.link.${link.taken ? "taken" : ""}.${link.kinds.includes("to") ? "" : "aside"}`;
    const title = svg("title", `${link.from} → ${link.to} (${link.kinds.join(", ")})`);
    return svg(name, { d, "marker-end": `url(#${link.taken ? "taken" : "untaken"})` }, title);
  }

  const marker = (id) =>
    svg(
      "marker",
      { id, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
      svg("path", { d: "M0 0 8 4 0 8Z" }),
    );
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, width, height, role: "img", "aria-label": `The stages of ${graph.name}` },
    svg("defs", marker("taken"), marker("untaken")),
    links.toSorted((a, b) => a.taken - b.taken).map(arrow),
    nodes.map(box),
  );
  picture.style.minWidth = `${width * 0.7}px`; // past that it scrolls, and stays legible
  return h("div.graph", picture);
}

function curve([first, ...rest]) {
  let [x, y] = first;
  const parts = rest.map(([toX, toY]) => {
    const part = `C${x} ${(y + toY) / 2} ${toX} ${(y + toY) / 2} ${toX} ${toY}`;
    [x, y] = [toX, toY];
    return part;
  });
  return `M${first.join(" ")}${parts.join("")}`;
}

const loop = ({ x, y, width }) => `M${x + width / 2} ${y - 8}c20 -8 20 24 0 16`;

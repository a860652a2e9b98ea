// A job's graph: the nodes and edges that were declared, and the way that it took through them.

import { h } from "./dom.js";
import { count } from "./format.js";
import { END, HEIGHT, layOut, START } from "./layout.js";
import { toneOf } from "./parts.js";

const LONGEST_NAME = 22;
const SMALLEST_SCALE = 0.72; // below this it scrolls

export function graphView(job, allSteps, chosenNode, choose) {
  const steps = allSteps.filter((step) => !step.node.startsWith("__"));
  const edges = edgesOf(job, steps);
  const nodes = nodesOf(job, steps, edges);
  const { top, width, height } = layOut(nodes, edges);
  const marker = (id) =>
    h("marker", { id, viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
      h("path", { class: id, d: "M1 1L7 4L1 7z" }));
  const line = (edge) =>
    h("path.edge", { d: edge.path, "marker-end": edge.isTaken ? "url(#taken)" : "url(#untaken)",
      class: `${edge.isTaken ? "taken" : "untaken"} ${edge.isConditional ? "conditional" : ""}` });
  return h(
    ".scroller.graph",
    h(
      "svg",
      { viewBox: `0 ${top} ${width} ${height}`, role: "group", "aria-label": "The job’s graph",
        "--least": `${width * SMALLEST_SCALE}px`, "--most": `${width * 1.05}px` },
      h("defs", marker("taken"), marker("untaken")),
      h("g", edges.sort((one, other) => one.isTaken - other.isTaken).map(line)),
      nodes.map((node) => (node.role ? box(node, node.name === chosenNode, choose) : terminal(node))),
    ),
  );
}

function edgesOf(job, steps) {
  const edges = new Map();
  const keyOf = (from, to) => JSON.stringify([from, to]);
  const add = (from, to, isConditional) =>
    edges.set(keyOf(from, to), { from, to, isConditional, isTaken: false });
  job.drawing?.edges.forEach(([from, to]) => add(from, to, false));
  job.drawing?.conditional_edges.forEach(([from, to]) => add(from, to, true));

  const supersteps = new Map([[-1, new Set([START])]]);
  for (const { superstep, node } of steps) supersteps.set(superstep, (supersteps.get(superstep) ?? new Set()).add(node));
  const visits = [...supersteps.values(), ...(job.status === "completed" ? [new Set([END])] : [])];
  const ran = new Set();
  visits.slice(1).forEach((reached, place) => {
    const before = [...visits[place]];
    before.forEach((node) => ran.add(node));
    for (const to of reached) {
      // A join waits on edges from earlier supersteps too. An undeclared edge shows once it is taken.
      const fixed = [...ran].filter((from) => edges.get(keyOf(from, to))?.isConditional === false);
      const declared = before.filter((from) => edges.has(keyOf(from, to)));
      if (!declared.length) before.forEach((from) => add(from, to, true));
      for (const from of [...fixed, ...(declared.length ? declared : before)]) edges.get(keyOf(from, to)).isTaken = true;
    }
  });
  return [...edges.values()];
}

function nodesOf(job, steps, edges) {
  const roles = new Map([...Object.entries(job.drawing?.roles ?? {}), ...steps.map((s) => [s.node, s.role])]);
  const names = new Set([START, ...roles.keys(), ...edges.flatMap((edge) => [edge.from, edge.to])]);
  const byNode = Map.groupBy(steps, (step) => step.node);
  return [...names].map((name) => {
    if (name === START || name === END) {
      return { name, width: 16, isReached: name === START ? job.status !== "queued" : job.status === "completed" };
    }
    const own = byNode.get(name) ?? [];
    const role = roles.get(name) ?? "unknown";
    const label = name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 1)}…` : name;
    const open = own.find((step) => step.state !== "done");
    const runs = own.length ? `${count(own.length)}×` : "not run";
    const note = [open ? open.state : runs, role !== name && role !== "executor" && role].filter(Boolean).join(" · ");
    const tone = open ? toneOf(open.state) : own.length ? "ran" : "unvisited";
    return { name, role, label, note, tone, width: Math.max(92, 28 + Math.max(label.length * 7.6, note.length * 6)) };
  });
}

function box(node, isChosen, choose) {
  const onclick = () => choose(isChosen ? null : node.name);
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onclick();
  };
  return h(
    "g.node",
    { key: node.name, class: node.tone, transform: `translate(${node.x} ${node.y})`, tabindex: 0, role: "button",
      "aria-pressed": String(isChosen), onclick, onkeydown },
    h("title", `${node.name}, run by ${node.role} workers. Click to list only its steps.`),
    h("rect", { x: -node.width / 2, y: -HEIGHT / 2, width: node.width, height: HEIGHT, rx: 9 }),
    h("text.name", { y: -2 }, node.label),
    h("text.note", { y: 13 }, node.note),
  );
}

function terminal(node) {
  return h("circle.terminal", { key: node.name, class: node.isReached && "reached", cx: node.x, cy: node.y, r: 7 },
    h("title", node.name === START ? "Start" : "End"));
}

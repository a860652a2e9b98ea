// Where a graph's nodes and edges go: columns from left to right, and arcs for the ways back.

export const START = "__start__";
export const END = "__end__";
export const HEIGHT = 44;
const COLUMN_GAP = 44;
const ROW_GAP = 22;
const MARGIN = 12;

/** Nodes are {name, width}, and edges {from, to}. Gives them an `x` and `y`, and a `path`. */
export function layOut(nodes, edges) {
  const byName = new Map(nodes.map((node) => [node.name, Object.assign(node, { column: 0, out: [], in: [] })]));
  for (const edge of edges) {
    [edge.start, edge.end] = [byName.get(edge.from), byName.get(edge.to)];
    edge.start.out.push(edge);
    edge.end.in.push(edge);
  }
  const columns = inColumns(nodes, byName);
  let left = MARGIN;
  for (const column of columns) {
    const pull = (node) => mean(node.in.filter((e) => e.start.column < node.column).map((e) => e.start.y));
    column.sort((one, other) => pull(one) - pull(other));
    const width = Math.max(...column.map((node) => node.width));
    column.forEach((node, row) => {
      node.width = width;
      node.x = left + width / 2;
      node.y = (row - (column.length - 1) / 2) * (HEIGHT + ROW_GAP);
    });
    left += width + COLUMN_GAP;
  }
  const reached = [...nodes.flatMap((n) => [n.y - HEIGHT / 2, n.y + HEIGHT / 2]), ...edges.map((e) => route(e, columns))];
  const top = Math.min(...reached) - MARGIN;
  return { top, width: left - COLUMN_GAP + MARGIN, height: Math.max(...reached) + MARGIN - top };
}

/** Each node stands right of all that lead to it, leaving aside the edges that close a loop. */
function inColumns(nodes, byName) {
  const order = [];
  const seen = new Set();
  const visit = (node) => {
    if (seen.has(node)) return;
    seen.add(node);
    node.out.forEach((edge) => visit(edge.end));
    node.place = -order.push(node);
  };
  [byName.get(START), ...nodes].forEach(visit);
  for (const node of order.reverse()) {
    if (node.name !== START) node.column ||= 1;
    for (const { end } of node.out) if (end.place > node.place) end.column = Math.max(end.column, node.column + 1);
  }
  const rest = nodes.filter((node) => node.name !== END);
  if (byName.has(END)) byName.get(END).column = Math.max(...rest.map((node) => node.column)) + 1;
  const columns = [];
  for (const node of nodes) (columns[node.column] ??= []).push(node);
  return Array.from(columns, (column) => column ?? []).filter((column) => column.length)
    .map((column, place) => column.map((node) => Object.assign(node, { column: place })));
}

/** Sets the edge's path, and returns the furthest that it strays up or down. */
function route(edge, columns) {
  const { start, end } = edge;
  const rim = (node, side) => node.y + side * (node.name === START || node.name === END ? 8 : HEIGHT / 2);
  if (start === end) {
    const [x, y] = [start.x - start.width / 2 + 22, rim(start, -1)];
    edge.path = `M${x + 8} ${y} C${x + 12} ${y - 22} ${x - 12} ${y - 22} ${x - 8} ${y - 2}`;
    return y - 18;
  }
  const span = end.column - start.column;
  if (span === 1) {
    const [x1, x2] = [start.x + start.width / 2, end.x - end.width / 2 - 2];
    edge.path = `M${x1} ${start.y} C${(x1 + x2) / 2} ${start.y} ${(x1 + x2) / 2 - 6} ${end.y} ${x2} ${end.y}`;
    return start.y;
  }
  const side = start.y < 0 || (start.y === 0 && span > 0) ? -1 : 1;
  const [first, last] = [start.column, end.column].sort((one, other) => one - other);
  const passed = [start, end, ...columns.slice(first + 1, last).flat()];
  const clear = Math.max(...passed.map((node) => side * rim(node, side)));
  const level = side * (clear + 6 + 9 * Math.min(5, Math.abs(span) || 1));
  // The longer the arc, the further out it leaves and lands, so that arcs nest and do not cross.
  const way = Math.sign(span) || -1;
  const shift = (node) => Math.min(node.width / 2 - 8, 20 - 10 * Math.min(3, Math.abs(span)) + 8) * (node.width > 16);
  const [x1, x2] = [start.x + way * shift(start), end.x - way * shift(end) + 8 * (end.width > 16)];
  const turn = way * Math.min(12, Math.abs(x2 - x1) / 2);
  const bend = level - side * 12;
  edge.path = `M${x1} ${rim(start, side)} V${bend} Q${x1} ${level} ${x1 + turn} ${level} H${x2 - turn}` +
    ` Q${x2} ${level} ${x2} ${bend} V${rim(end, side) + 2 * side}`;
  return level;
}

function mean(numbers) {
  return numbers.length ? numbers.reduce((total, number) => total + number) / numbers.length : 0;
}

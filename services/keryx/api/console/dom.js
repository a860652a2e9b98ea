// Pages describe what they show, and `patch` changes only what differs from last time. So a live
// update keeps focus, scroll, selection and half-typed text. Data only ever becomes text nodes.

const SVG = "http://www.w3.org/2000/svg";

/** h("a.button.small", {href}, "Text", …). Children may be nested lists; null and false are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const hasProps = first?.constructor === Object && !(first instanceof View);
  const { key, ...props } = hasProps ? children.shift() : {};
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return new View(tag || "div", key, { ...props, class: names || null }, flatten(children));
}

class View {
  constructor(tag, key, props, children) {
    Object.assign(this, { tag, key, props, children });
  }
}

function flatten(children) {
  const shown = children.flat(Infinity).filter((c) => c != null && c !== false && c !== "");
  return shown.map((child) => (child instanceof View ? child : String(child)));
}

export function patch(parent, ...children) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const kind = kindOf(node.view ?? "");
    spare.has(kind) ? spare.get(kind).push(node) : spare.set(kind, [node]);
  }
  const views = flatten(children);
  const nodes = views.map((view) => spare.get(kindOf(view))?.shift() ?? create(view, parent));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  nodes.forEach((node, place) => {
    update(node, views[place]);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}

function kindOf(view) {
  if (typeof view === "string") return "text";
  return `${view.tag} ${view.props.class?.split(" ", 1)[0]} ${view.key}`;
}

function create(view, parent) {
  if (typeof view === "string") return document.createTextNode(view);
  const isDrawn = view.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawn ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

function update(node, view) {
  if (typeof view === "string") {
    if (node.data !== view) node.data = view;
    return;
  }
  if (node.view === view) return; // its page has kept it, as nothing about it has changed
  const before = node.view?.props ?? {};
  node.view = view;
  patch(node, view.children); // first, as a select's value must be among its options
  for (const name in { ...before, ...view.props }) {
    if (before[name] !== view.props[name]) set(node, name, view.props[name]);
  }
}

function set(node, name, value) {
  if (name.startsWith("on")) node[name] = value;
  else if (name.startsWith("--")) node.style.setProperty(name, value ?? null);
  else if (name === "value") node.value === (value ?? "") || (node.value = value ?? "");
  else if (name === "checked") node.checked = Boolean(value);
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}

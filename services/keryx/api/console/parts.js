// Small pieces that several pages share.

import { h } from "./dom.js";
import { ago, capital, fullTime, visible, words } from "./format.js";
import { jobLink } from "./page.js";

const ICONS = {
  jobs: "M3 4.5h10M3 8h10M3 11.5h6",
  inbox: "M2 9l1.8-5.5h8.4L14 9v3.5H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  letters: "M2 3.5h12v9H2zM2 4l6 5 6-5",
  workers: "M2.5 2.5h11v4.5h-11zM2.5 9h11v4.5h-11zM5 4.75h.01M5 11.25h.01",
  usage: "M3 13V8M8 13V3M13 13V6",
  scores: "M8 2l1.8 3.9 4.2.5-3.1 2.9.8 4.2L8 11.4l-3.7 2.1.8-4.2L2 6.4l4.2-.5z",
  plus: "M8 3v10M3 8h10",
  search: "M7 11.5a4.5 4.5 0 100-9 4.5 4.5 0 000 9zM10.5 10.5L14 14",
  check: "M3 8.5l3.2 3.2L13 4.8",
  close: "M4 4l8 8M12 4l-8 8",
  alert: "M8 2.5l6 10.5H2zM8 6.8v2.7M8 11.3h.01",
  person: "M8 7.5a2.5 2.5 0 100-5 2.5 2.5 0 000 5zM3 13.5c.5-2.5 2.5-3.7 5-3.7s4.5 1.2 5 3.7",
  clock: "M8 14A6 6 0 108 2a6 6 0 000 12zM8 4.8V8l2.2 1.4",
  pulse: "M1.5 8h3l2-4.5 3 9 2-4.5h3",
  out: "M6.5 3.5H3V13h9.5V9.5M9.5 2.5h4v4M13.5 2.5L7.5 8.5",
  theme: "M13.5 9.5A6 6 0 016.5 2.5a6 6 0 107 7z",
};

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
}

const TONES = {
  completed: "good", done: "good", harvested: "good", alive: "good",
  failed: "bad", stopped: "bad",
  waiting: "ask", unknown: "ask", suspect: "ask",
  running: "live", delegated: "live",
};

export const toneOf = (state) => TONES[state] ?? "quiet";
export const badge = (state, tone = toneOf(state)) => h("span.badge", { class: tone }, capital(words(state)));
export const jobAnchor = (id, query) => h("a.id", { href: jobLink(id, query) }, id);
export const time = (when) => h("time", { datetime: when, title: fullTime(when) }, ago(when));
export const problem = (error) => error && h("p.problem", { role: "alert" }, error.message);
export const loading = () => h(".loading", { role: "status" }, "Loading…");

export function header(title, lead, ...actions) {
  return h("header.heading", h("div", h("h1", title), lead && h("p", lead)), h(".actions", actions));
}

export function empty(name, title, ...more) {
  return h(".empty", icon(name), h("h2", title), more.map((part) => h("p", part)));
}

export function card(title, aside, ...body) {
  return h("section.card", { key: title }, h("header", h("h2", title), aside), body);
}

export function button(label, onclick, kind = "", isBusy = false) {
  // A double click's second half could land on whatever has just taken the button's place.
  const once = (event) => void (event.detail > 1 || onclick(event));
  // Not `disabled`, which would take the focus away.
  return h("button.button", { type: "button", class: kind, onclick: once, "aria-busy": isBusy && "true" }, label);
}

/** One choice among a few. `options` maps each value to its label. */
export function segments(label, options, chosen, choose) {
  const one = ([value, text]) =>
    h("button", { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text);
  return h(".segments", { role: "group", "aria-label": label }, options.map(one));
}

/** Each column is [heading, cell of a row, class]. `number` aligns right; `extra` goes when narrow. */
export function table(columns, rows, propsOf = () => ({})) {
  const head = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  const cells = (row) => columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", propsOf(row), cells(row)));
  return h(".scroller", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export function figures(pairs) {
  const one = ([name, shown]) => shown != null && h("div", { key: name }, h("dt", name), h("dd", shown));
  return h("dl.figures", pairs.map(one));
}

export function meter(share, tone = "live") {
  return h("span.meter", h("span", { class: tone, "--share": `${Math.round(share * 100)}%` }));
}

/** Text as it is, and anything else as coloured JSON. */
export function value(data) {
  if (typeof data === "string") return h("pre.value.text", visible(data));
  const text = visible(pretty(data ?? null, ""));
  if (text.length > 20_000) return h("pre.value", text);
  const pieces = text.split(/("(?:[^"\\]|\\.)*":?)/);
  const coloured = (piece, place) =>
    place % 2 ? h(piece.endsWith(":") ? "span.name" : "span.string", piece) : piece;
  return h("pre.value", pieces.map(coloured));
}

/** What fits on a line stays on one. */
function pretty(data, indent) {
  if (data === null || typeof data !== "object" || JSON.isRawJSON?.(data)) return JSON.stringify(data);
  const [open, close] = Array.isArray(data) ? "[]" : "{}";
  const label = (key) => (Array.isArray(data) ? "" : `${JSON.stringify(key)}: `);
  const items = Object.entries(data).map(([key, item]) => label(key) + pretty(item, `${indent}  `));
  const line = open + items.join(", ") + close;
  if (line.length + indent.length <= 46 && !line.includes("\n")) return line;
  return `${open}\n${indent}  ${items.join(`,\n${indent}  `)}\n${indent}${close}`;
}

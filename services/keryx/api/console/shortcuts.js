// The keyboard. No key decides anything: approving takes a press of its button.

import { h } from "./dom.js";
import { link } from "./page.js";
import { button } from "./parts.js";

let pressedGoAt = -Infinity;

export function onKey(event, sections, page) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key !== "Escape") return;
    event.preventDefault(); // or a search field would be emptied
    return event.target.blur();
  }
  const goesTo = event.timeStamp - pressedGoAt < 1500 && sections.find((s) => s.key === event.key);
  pressedGoAt = event.key === "g" ? event.timeStamp : -Infinity;
  const keys = {
    "/": () => document.querySelector("input[type=search]")?.focus(),
    "?": () => document.querySelector("dialog").showModal(),
    n: () => (location.hash = link("new")),
    j: () => move(1),
    k: () => move(-1),
    ...page.keys,
  };
  if (goesTo) location.hash = link(goesTo.path);
  else if (keys[event.key]) keys[event.key]();
  else return;
  event.preventDefault();
}

/** Through whatever the page marks as its items. One marked `click` opens as it is reached. */
function move(by) {
  const items = [...document.querySelectorAll("[data-item]")];
  let place = items.findIndex((item) => item.contains(document.activeElement));
  if (place < 0) place = items.findIndex((item) => item.matches("[aria-current]"));
  const next = items[Math.max(0, place + by)];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
  if (next?.dataset.item === "click") next.click();
}

export function shortcutsDialog(sections) {
  const rows = [
    [["j", "k"], "Next, previous"],
    [["Enter"], "Open"],
    [["Esc"], "Close the step, leave the field"],
    [["/"], "Search"],
    [["n"], "New job"],
    ...sections.map((section) => [["g", section.key], section.title]),
  ];
  return h(
    "dialog.card",
    { "aria-label": "Keys" },
    h("header", h("h2", "Keys"), button("Close", (event) => event.target.closest("dialog").close(), "small")),
    h("dl", rows.map(([keys, what]) => [h("dt", keys.map((key) => h("kbd", key))), h("dd", what)])),
  );
}

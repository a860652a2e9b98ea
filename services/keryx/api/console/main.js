// The shell: navigation, the open page, keys, signing in, and what is said in passing.

import { get, token } from "./api.js";
import { h, patch } from "./dom.js";
import { roughly } from "./format.js";
import { inboxPage } from "./inbox.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { lettersPage } from "./letters.js";
import { decider, link, Page } from "./page.js";
import { empty, icon } from "./parts.js";
import { scoresPage } from "./scores.js";
import { onKey, shortcutsDialog } from "./shortcuts.js";
import { submitPage } from "./submit.js";
import { usagePage } from "./usage.js";
import { workersPage } from "./workers.js";

const SECTIONS = [
  { path: "jobs", title: "Jobs", icon: "jobs", key: "j", open: jobsPage },
  { path: "inbox", title: "Inbox", icon: "inbox", key: "i", open: inboxPage, count: "waits" },
  { path: "dead-letters", title: "Dead letters", icon: "letters", key: "d", open: lettersPage, count: "dead_letters" },
  { path: "workers", title: "Workers", icon: "workers", key: "w", open: workersPage },
  { path: "usage", title: "Usage", icon: "usage", key: "u", open: usagePage },
  { path: "scores", title: "Scores", icon: "scores", key: "s", open: scoresPage },
];
const THEME = "keryx.theme";

let page, view, title, notice, noticeTimer;
let isLockedOut = false;
let isDrawDue = false;

const shell = {
  overview: null,
  draw() {
    if (!isDrawDue) requestAnimationFrame(render);
    isDrawDue = true;
  },
  refresh() {
    page.refresh();
    fleet.refresh();
  },
  toast(text) {
    notice = text;
    clearTimeout(noticeTimer);
    if (text) noticeTimer = setTimeout(() => shell.toast(null), 4000);
    shell.draw();
  },
};
const fleet = new Page(shell);

function route() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  page?.close();
  page = new Page(shell, path || "jobs", Object.fromEntries(new URLSearchParams(query)));
  const section = SECTIONS.find((one) => one.path === page.path);
  const id = page.path.startsWith("jobs/") && decoded(page.path.slice("jobs/".length));
  if (section) [title, view] = [section.title, section.open(page)];
  else if (id) [title, view] = [id, jobPage(page, id)];
  else if (page.path === "new") [title, view] = ["New job", submitPage(page)];
  else [title, view] = ["Not found", () => empty("search", "There is no such page")];
  page.key = performance.now();
  render();
  scrollTo(0, 0);
  document.querySelector("main [autofocus]")?.focus();
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // somebody typed a bare %
  }
}

function render() {
  isDrawDue = false;
  const waits = shell.overview?.waits;
  document.title = `${waits ? `(${waits}) ` : ""}${title} · keryx`;
  const trouble = page.error ?? fleet.error;
  const content = [
    navigation(),
    h(
      "main",
      { key: page.key },
      trouble && h("p.outage", { role: "alert" }, icon("alert"), trouble.message),
      view(),
    ),
    h(".toasts", { role: "status" }, notice && h("p", icon("check"), notice)),
    shortcutsDialog(SECTIONS),
  ];
  patch(document.getElementById("app"), isLockedOut ? signIn() : content);
}

function navigation() {
  const { overview } = shell;
  const item = (section) => {
    const number = overview?.[section.count];
    const isHere = page.path.split("/")[0] === section.path;
    const lacksKeeper = section.path === "workers" && overview && !overview.has_keeper;
    return h(
      "a",
      { href: link(section.path), "aria-current": isHere && "page" },
      icon(section.icon),
      h("span.label", section.title),
      number > 0 && h("span.count", { class: section.path === "inbox" && "ask" }, roughly(number)),
      lacksKeeper && h("span.count.bad", { title: "No keeper is running" }, "!"),
    );
  };
  const name = { value: decider.get(), oninput: (event) => decider.set(event.target.value) };
  return h(
    "nav",
    { "aria-label": "Sections" },
    h(".brand", h("img", { src: "console/icon.svg", alt: "" }), h("b", "keryx"),
      overview?.namespace !== "keryx" && h("small", overview?.namespace)),
    h("a.button.primary.new", { href: link("new") }, icon("plus"), h("span.label", "New job")),
    h(".sections", SECTIONS.map(item)),
    h(
      "footer",
      h("input", { ...name, placeholder: "Your name", "aria-label": "Your name", maxlength: 200,
        title: "Recorded with what you decide" }),
      h(
        ".tools",
        h("button", { onclick: switchTheme, "aria-label": "Light or dark" }, icon("theme")),
        h("button", { onclick: () => document.querySelector("dialog").showModal() }, "Keys"),
        h("a", { href: "v1/openapi.json" }, "API"),
        token.get() && h("button", { onclick: () => (token.forget(), location.reload()) }, "Sign out"),
      ),
    ),
  );
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  other === system ? localStorage.removeItem(THEME) : localStorage.setItem(THEME, other);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    const { secret, lasting } = event.target.elements;
    token.forget();
    token.set(secret.value.trim(), lasting.checked);
    location.reload();
  };
  return h(
    "form.sign-in.card",
    { onsubmit },
    h("img", { src: "console/icon.svg", alt: "" }),
    h("h1", "Sign in to keryx"),
    h("label.field", "Token",
      h("input", { name: "secret", type: "password", required: true, autofocus: true, pattern: " *[!-~]+ *" }),
      h("small", "The server’s KERYX_API_TOKEN.")),
    token.get() && h("p.problem", { role: "alert" }, "The server did not take that token."),
    h("label.choice", h("input", { name: "lasting", type: "checkbox" }), "Remember it in this browser"),
    h("button.button.primary", "Sign in"),
  );
}

addEventListener("unauthorized", () => {
  isLockedOut = true;
  [page, fleet].forEach((one) => one.close());
  shell.draw();
});
addEventListener("hashchange", route);
addEventListener("keydown", (event) => isLockedOut || onKey(event, SECTIONS, page));
document.addEventListener("visibilitychange", () => document.hidden || shell.refresh());
applyTheme();
route();
fleet.poll(3000, async () => (shell.overview = await get("overview")));

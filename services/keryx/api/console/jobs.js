// The list of jobs.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, count, counted, dollars, duration, roughly, tokensOf, visible } from "./format.js";
import { jobLink, link } from "./page.js";
import { badge, button, empty, header, icon, loading, segments, table, time } from "./parts.js";

const STATUSES = ["queued", "running", "waiting", "failed", "completed", "cancelled"];
const PAGE = 50;
const IN_USE_MS = 4000;
const REQUESTS_FOR_A_PAGE = 8; // each looks through a bounded number of jobs

const COLUMNS = [
  ["Status", (job) => badge(job.status), "fit"],
  ["Job", describe, "wide"],
  ["Runs on", (job) => job.agent ?? job.graph ?? "–", "extra fit"],
  ["Steps", (job) => count(job.usage.steps), "number extra"],
  ["Tokens", (job) => (tokensOf(job.usage) ? roughly(tokensOf(job.usage)) : "–"), "number extra"],
  ["Cost", (job) => dollars(job.usage.usd), "number extra"],
  ["Score", (job) => job.score?.toFixed(2) ?? "–", "number extra"],
  ["Took", took, "number extra"],
  ["Sent", (job) => time(job.created_at), "number"],
];

export function jobsPage(page) {
  let shown, typing;
  let unseen = 0;
  let usedAt = -Infinity;
  const noteUse = () => void (usedAt = performance.now());

  const filters = () => {
    const { search, status, target = "", thread, cursor } = page.query;
    const [, kind, name] = target.match(/^(agent|graph):(.+)$/s) ?? [];
    return { search, status, thread, cursor, ...(kind && { [kind]: name }) };
  };
  const filter = (changes) => page.setQuery({ ...changes, cursor: null });

  async function load() {
    const asked = JSON.stringify(filters());
    const fresh = { asked, jobs: [], next: filters().cursor };
    for (let tries = 0; tries < REQUESTS_FOR_A_PAGE && fresh.jobs.length < PAGE; tries++) {
      const part = await get("jobs", { ...filters(), cursor: fresh.next, limit: PAGE - fresh.jobs.length });
      if (asked !== JSON.stringify(filters())) return;
      fresh.jobs.push(...part.jobs);
      if ((fresh.next = part.next) === null) break;
    }
    // Rows must not move from under a pointer that is about to click one.
    const isInUse = shown?.asked === asked && performance.now() - usedAt < IN_USE_MS;
    unseen = isInUse ? fresh.jobs.filter((job) => !shown.jobs.some((old) => old.id === job.id)).length : 0;
    if (!isInUse) shown = fresh;
    else shown.jobs = shown.jobs.map((old) => fresh.jobs.find((job) => job.id === old.id) ?? old);
  }
  page.poll(() => (page.query.search ? 10_000 : 2000), load);

  function toolbar() {
    const { agents = [], graphs = [] } = page.shell.overview ?? {};
    const { search, status, target, thread } = page.query;
    const targets = new Set([...agents.map((a) => `agent:${a}`), ...graphs.map((g) => `graph:${g}`)]);
    if (target) targets.add(target);
    const oninput = (event) => {
      page.setQuery({ search: event.target.value, cursor: null }, { reload: false });
      clearTimeout(typing);
      typing = setTimeout(() => page.refresh(), 200);
    };
    return h(
      ".toolbar",
      h("label.search", icon("search"),
        h("input", { type: "search", value: search, oninput, maxlength: 200, "aria-label": "Search jobs",
          placeholder: "Search ids, objectives, inputs" }),
        h("kbd", "/")),
      segments("Status", [["", "All"], ...STATUSES.map((s) => [s, capital(s)])], status ?? "",
        (chosen) => filter({ status: chosen })),
      h("select", { "aria-label": "Agent or graph", value: target, onchange: (e) => filter({ target: e.target.value }) },
        h("option", { value: "" }, "Any agent or graph"),
        [...targets].map((one) => h("option", { key: one, value: one }, one.replace(":", " ")))),
      thread && button([`Thread ${thread}`, icon("close")], () => filter({ thread: null })),
    );
  }

  function list() {
    if (!shown) return page.error ? null : loading();
    if (shown.jobs.length) return h(".card.jobs", { onpointermove: noteUse, onkeydown: noteUse }, table(COLUMNS, shown.jobs, rowProps));
    if (shown.next) return empty("search", "None of the latest jobs matches", "Older ones have not been searched.");
    if (Object.values(filters()).some(Boolean)) {
      return empty("search", "No job matches", h("a", { href: link("jobs") }, "Clear the filters"));
    }
    return empty("jobs", "No jobs yet",
      [h("a", { href: link("new") }, "Send one from here"), ", or with ", h("code", 'keryx run "…"'), "."]);
  }

  const turn = (label, cursor) => h("a.button", { key: label, href: link("jobs", { ...page.query, cursor }) }, label);
  return () => [
    header("Jobs", null, unseen > 0 && h("span.badge.live", counted(unseen, "new job"))),
    toolbar(),
    list(),
    h(".pager", page.query.cursor && turn("Newest", null), shown?.next && turn("Older", shown.next)),
  ];
}

function rowProps(job) {
  const onclick = (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = jobLink(job.id);
  };
  return { key: job.id, class: "linked", onclick };
}

function describe(job) {
  return [
    h("a.title", { href: jobLink(job.id), "data-item": true }, visible(job.title || (job.agent ?? job.graph ? job.id : "A rejected message"))),
    h(".byline", h("span.id", job.id), job.parent && h("span", "delegated"),
      job.priority !== "normal" && h("span", `${job.priority} priority`),
      job.error && h("span.bad", job.error.message)),
  ];
}

function took(job) {
  return job.ended_at ? duration(new Date(job.ended_at) - new Date(job.created_at)) : "–";
}

// How well agents' runs went.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, count, words } from "./format.js";
import { jobLink, link } from "./page.js";
import { card, empty, header, loading, segments, table, time } from "./parts.js";
import { DIMENSIONS, gauge, verdict } from "./score.js";
import { SPANS } from "./usage.js";

const dimensions = (valueOf) =>
  DIMENSIONS.map((name) => [capital(words(name)), (row) => valueOf(row[name])?.toFixed(2) ?? "–", "number extra"]);

const AGENTS = [
  ["Agent", ({ agent }) => h("a", { href: link("scores", { agent }) }, agent)],
  ["Mean overall", (row) => gauge(row.overall)],
  ...dimensions((mean) => mean),
  ["Runs", (row) => count(row.runs), "number"],
  ["Unscored", (row) => count(row.unscored), "number extra"],
  ["Harvested", (row) => count(row.harvested), "number"],
];

const RUNS = [
  ["Job", (score) => h("a.id", { href: jobLink(score.job_id), "data-item": true }, score.job_id)],
  ["Agent", (score) => score.agent, "extra"],
  ["Overall", (score) => gauge(score.overall)],
  ...dimensions((dimension) => dimension?.value),
  ["Verdict", verdict, "fit"],
  ["Scored", (score) => time(score.scored_at), "number extra"],
];

const VERDICTS = [["", "All"], ["true", "Harvested"], ["false", "Not harvested"]];

export function scoresPage(page) {
  let agents, scores;
  const span = () => page.query.seconds ?? "604800";

  page.poll(10_000, async () => {
    const { agent, harvested } = page.query;
    const asked = [get("scores/summary", { seconds: span() }), get("scores", { agent, harvested })];
    [{ agents }, { scores }] = await Promise.all(asked);
  });

  function content() {
    if (!scores) return page.error ? null : loading();
    const { agent, harvested } = page.query;
    if (!agents.length && !scores.length && !agent && !harvested) {
      return empty("scores", "No run has been scored", "An agent’s job is scored a moment after it ends.");
    }
    const rows = (columns, found, keyOf) =>
      found.length ? table(columns, found, (row) => ({ key: keyOf(row) })) : h("p.body.quiet", "None.");
    return h(
      ".stack",
      card("By agent", segments("Time", SPANS, span(), (seconds) => page.setQuery({ seconds })),
        rows(AGENTS, agents, (row) => row.agent)),
      card(agent ? `The latest runs of ${agent}` : "The latest runs",
        segments("Verdict", VERDICTS, harvested ?? "", (to) => page.setQuery({ harvested: to })),
        rows(RUNS, scores, (score) => score.job_id)),
    );
  }

  return () => [header("Scores", "Harvested runs become the dataset that a local model is trained on."), content()];
}

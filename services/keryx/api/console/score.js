// One run's score, and a person's say on it.

import { jobPath, post } from "./api.js";
import { h } from "./dom.js";
import { capital, words } from "./format.js";
import { decider } from "./page.js";
import { badge, button, card, meter, problem } from "./parts.js";

export const DIMENSIONS = ["state_validity", "tool_precision", "plan_coherence", "factual_grounding"];

export function gauge(share) {
  if (share == null) return "–";
  return h("span.gauge", meter(share, share >= 0.85 ? "good" : share >= 0.6 ? "ask" : "bad"), share.toFixed(2));
}

export function verdict(score) {
  if (score.harvested) return badge("harvested");
  return badge(score.overrule ? "discarded" : score.overall == null ? "unscored" : "not harvested");
}

export function overruleButton(page, name, jobId, harvest, onDone = () => {}) {
  const action = () => post(jobPath(jobId, "/overrule"), { harvest, ...decider.fields() }).then(onDone);
  const onclick = () => page.act(name, action, harvest ? "Harvested." : "Discarded.");
  return button(harvest ? "Harvest" : "Discard", onclick, "", page.isBusy(name));
}

export function scoreCard(page, job) {
  const { score } = job;
  const line = (name, shown, evidence) =>
    h("details.dimension", { key: name }, h("summary", h("span", name), shown),
      h("ul", (evidence.length ? evidence : ["Nothing counts against it."]).map((text) => h("li", text))));
  const dimension = (name) =>
    line(capital(words(name)), gauge(score[name]?.value), score[name]?.evidence ?? [score.unscored]);
  const scorer = (result) =>
    line(result.name, result.passed == null ? badge("not applicable") : badge(result.passed ? "passed" : "failed", result.passed ? "good" : "bad"),
      [result.error ?? result.evidence ?? "It gave no evidence."]);
  const { overrule } = score;
  const reasons = overrule
    ? [`${overrule.harvest ? "Harvested" : "Discarded"} by ${overrule.by ?? "a person"}. ${overrule.note ?? ""}`]
    : score.why_not;
  return card(
    "Score",
    verdict(score),
    h(
      ".body",
      h(".overall", h("b", score.overall?.toFixed(2) ?? "–"), h("small", score.judge && `judged by ${score.judge}`),
        job.status === "completed" && overruleButton(page, "overrule", job.id, !score.harvested)),
      h("div", DIMENSIONS.map(dimension), score.scorers.map(scorer)),
      reasons.map((reason) => h("small", reason)),
      problem(page.failure("overrule")),
    ),
  );
}

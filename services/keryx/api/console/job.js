// One job, live.

import { jobPath, post } from "./api.js";
import { h } from "./dom.js";
import { asText, count, counted, dollars, duration, fullTime, tokensOf, visible } from "./format.js";
import { graphView } from "./graph.js";
import { decider, link } from "./page.js";
import { badge, button, card, empty, figures, icon, jobAnchor, loading, problem, segments, time, value } from "./parts.js";
import { scoreCard } from "./score.js";
import { stepPanel } from "./step.js";
import { isTroubled, scrollToChosenStep, timeline } from "./timeline.js";
import { waitCard } from "./waits.js";
import { watchJob } from "./watching.js";

const LOOKS = { operator: ["bad", "alert"], person: ["ask", "person"], time: ["ask", "clock"], nothing: ["live", "pulse"] };
const ENDED_LOOKS = { completed: ["good", "check"], cancelled: ["quiet", "close"] };

export function jobPage(page, id) {
  const watched = watchJob(page, id);
  const range = {};
  let isAskedToCancel = false;
  let hasScrolled = !page.query.step;

  const closeStep = () => page.setQuery({ step: null }, { reload: false });
  const filter = (changes) => ((range.first = null), page.setQuery(changes, { reload: false }));
  page.keys = { Escape: closeStep };

  function actions(job) {
    const decide = (verb, done) => () => {
      isAskedToCancel = false;
      page.act("decide", () => post(jobPath(id, `/${verb}`), decider.fields()), done);
    };
    const ask = (is) => () => ((isAskedToCancel = is), page.draw());
    const busy = page.isBusy("decide");
    const mayRetry = ["failed", "cancelled"].includes(job.status) && (job.agent ?? job.graph) != null;
    return h(
      ".actions",
      job.trace_url && h("a.button", { href: job.trace_url, target: "_blank", rel: "noreferrer" }, "Trace", icon("out")),
      mayRetry && button("Retry", decide("retry", "Retrying."), "primary", busy),
      !job.ended_at && (isAskedToCancel
        ? [button("Cancel this job", decide("cancel", "Cancelled."), "danger", busy), button("Keep it", ask(false))]
        : button("Cancel…", ask(true))),
    );
  }

  function stepsCard(job) {
    const { node, only } = page.query;
    const troubled = watched.steps.filter((step) => isTroubled(step, watched.eventsOf(step)));
    const listed = (only ? troubled : watched.steps).filter((step) => !node || step.node === node);
    const choices = [["", "All"], ["trouble", ["Trouble", h("small", count(troubled.length))]]];
    const tools = h(".actions",
      node && button([node, icon("close")], () => filter({ node: null }), "small"),
      (troubled.length > 0 || only) && segments("Steps", choices, only ?? "", (to) => filter({ only: to })));
    const none = watched.steps.length ? "No step matches." : job.ended_at ? "No step ran." : "No step has begun.";
    return card("Timeline", tools, listed.length ? timeline(page, listed, watched.eventsOf, range) : h("p.body.quiet", none));
  }

  return () => {
    const { job, steps, missing } = watched;
    if (!job) return missing ? empty("search", "No such job, so far", missing.message) : page.error ? null : loading();
    const chosen = steps.find((step) => String(step.index) === page.query.step);
    if (!hasScrolled) scrollToChosenStep();
    hasScrolled = true;
    return [
      h("header.heading.job", h("div", crumbs(job), h("h1", { title: job.objective }, visible(job.objective ?? job.id))), actions(job)),
      problem(page.failure("decide")),
      standing(job),
      h(
        ".columns",
        h(
          ".stack",
          job.waiting.map((wait) => waitCard(page, id, wait)),
          job.status === "completed" && card(job.agent ? "Answer" : "Output", null, h(".body.answer", value(job.result?.output))),
          (job.drawing || steps.length > 0) &&
            h("section.card.drawing", graphView(job, steps, page.query.node, (node) => filter({ node }))),
          stepsCard(job),
        ),
        h("aside.stack", chosen
          ? stepPanel(chosen, watched.eventsOf(chosen), watched.content.get(chosen.index), closeStep)
          : [job.score && scoreCard(page, job), details(job), decisions(job)]),
      ),
    ];
  };
}

function crumbs(job) {
  const target = job.agent ? `agent:${job.agent}` : job.graph && `graph:${job.graph}`;
  return h(".byline", badge(job.status), job.objective && h("span.id", job.id),
    target && h("a", { href: link("jobs", { target }) }, target.replace(":", " ")), time(job.created_at));
}

function standing({ standing, usage, created_at, ended_at }) {
  const [tone, name] = ENDED_LOOKS[standing.code] ?? LOOKS[standing.needs];
  const spent = [
    counted(usage.steps, "step"),
    tokensOf(usage) > 0 && counted(tokensOf(usage), "token"),
    usage.usd > 0 && dollars(usage.usd),
    duration((ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(created_at)),
  ];
  return h(
    ".standing",
    { class: tone },
    icon(name),
    h("p", standing.sentence, standing.other_job && [" ", jobAnchor(standing.other_job)],
      standing.until && h("small", ` Until ${fullTime(standing.until)}.`)),
    h(".byline", spent.map((part) => part && h("span", part))),
  );
}

function details(job) {
  const fold = (title, data, open) => h("details", { key: title, open }, h("summary", title), value(data));
  const effects = job.result?.effects ?? [];
  return card("Details", null, h(
    ".body",
    h(".listed", figures([
      ["Sent", fullTime(job.created_at)],
      ["Ended", job.ended_at && fullTime(job.ended_at)],
      ["Priority", job.priority],
      ["Thread", job.thread && h("a", { href: link("jobs", { thread: job.thread }) }, job.thread)],
      ["From", job.rerun && [`A ${job.rerun.kind} of `, jobAnchor(job.rerun.source, { step: job.rerun.at })]],
      ["Parent", job.parent && jobAnchor(job.parent)],
      ["Children", job.children.length ? job.children.slice(0, 100).map((child) => h("div", jobAnchor(child))) : null],
      ["Trace", h("span.id", job.trace_id)],
    ])),
    job.objective?.length > 120 && fold("Objective", job.objective),
    job.input != null && fold("Input", job.input, true),
    Object.keys(job.metadata).length > 0 && fold("Metadata", job.metadata, true),
    effects.length > 0 && fold("Effects that it had", effects, true),
  ));
}

function decisions(job) {
  const what = ({ type, reason, value: answer }) => {
    if (type !== "resume") return type === "cancel" ? "cancelled it" : "retried it";
    if (reason === "approval" || reason === "guard") return answer ? "approved" : "rejected";
    return `answered ${asText(answer).slice(0, 200)}`;
  };
  const one = (decision) =>
    h("li", h("b", decision.by ?? "Somebody"), ` ${what(decision)} `, h("small", time(decision.decided_at)),
      decision.note && h("p.quiet", decision.note));
  return job.decisions.length > 0 && card("Decisions", null, h("ul.body.decisions", job.decisions.map(one)));
}

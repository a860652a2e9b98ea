// A job's steps in order, each with what it did and when.

import { h } from "./dom.js";
import { asText, callInWords, counted, duration, roughly, sum, visible } from "./format.js";
import { button, icon, toneOf } from "./parts.js";

const ROWS = 600; // at a time; a job may have 50,000 steps
const LONGEST_SUMMARY = 240;
const STRIP_FROM = 40; // steps
const STRIP_BARS = 125;
const STRIP_HEIGHT = 48;

const drawnRows = new WeakMap();

export const tokensIn = (events) => sum(events, (e) => (e.prompt_tokens ?? 0) + (e.completion_tokens ?? 0));
export const isTroubled = (step, events) =>
  step.attempt > 1 || step.error || events.some((event) => event.finding || event.status === "failed");

export function timeOf(step) {
  if (!step.started_at || !(step.ended_at || step.state === "running")) return null;
  return (step.ended_at ? Date.parse(step.ended_at) : Date.now()) - Date.parse(step.started_at);
}

export function timeline(page, steps, eventsOf, range) {
  const chosen = steps.findIndex((step) => String(step.index) === page.query.step);
  // Fixed when first shown, so that the rows stay put as steps are added.
  range.first ??= Math.max(0, chosen < 0 ? steps.length - ROWS : chosen - ROWS / 2);
  const { first } = range;
  const shown = steps.slice(first, first + ROWS);
  const later = steps.length - first - shown.length;
  const bars = barsOf(shown);
  const turn = (label, to) => button(label, () => ((range.first = to), page.draw()), "more");
  const longestName = Math.min(24, Math.max(...shown.map((step) => nameOf(step).length)));
  const reach = (step) => {
    range.first = shown.includes(step) ? first : null;
    page.setQuery({ step: String(step.index) });
    scrollToChosenStep();
  };
  return [
    steps.length >= STRIP_FROM && strip(steps, eventsOf, steps[chosen], reach),
    first > 0 && turn(`Show earlier: ${counted(first, "step")}`, Math.max(0, first - ROWS)),
    h("ol.timeline", { "--name": `${longestName + 1}ch` }, shown.map((step) => keptRow(page, step, eventsOf(step), bars.get(step)))),
    later > 0 && turn(`Show later: ${counted(later, "step")}`, first + ROWS),
  ];
}

export function scrollToChosenStep() {
  requestAnimationFrame(() => {
    const chosen = document.querySelector(".step[aria-current]");
    const { top, bottom } = chosen?.getBoundingClientRect() ?? {};
    if (top < STRIP_HEIGHT || bottom > innerHeight) chosen.scrollIntoView({ block: "center" });
  });
}

function strip(steps, eventsOf, chosen, reach) {
  const size = Math.ceil(steps.length / STRIP_BARS);
  const groups = Array.from({ length: Math.ceil(steps.length / size) }, (_, n) => steps.slice(n * size, (n + 1) * size));
  const slowest = groups.map((group) => group.reduce((one, other) => (timeOf(other) > timeOf(one) ? other : one)));
  const longest = Math.max(1, ...slowest.map(timeOf));
  const bar = (group, place) => {
    const troubled = group.find((step) => isTroubled(step, eventsOf(step)));
    const step = troubled ?? slowest[place];
    return h("span", {
      class: group.includes(chosen) ? "chosen" : troubled && "bad",
      title: `Step ${step.index}, ${nameOf(step)}: ${duration(timeOf(step))}`,
      "--share": `${Math.round(100 * Math.sqrt(timeOf(slowest[place]) / longest))}%`,
      onclick: () => reach(step),
    });
  };
  return h(".strip", { "aria-hidden": "true" }, groups.map(bar));
}

/** Each step's place in time. A long pause, as for a person, is shortened, or it would be all. */
function barsOf(steps) {
  const all = steps.map((step) => ({ step, began: Date.parse(step.started_at), took: timeOf(step) }));
  const timed = all.filter(({ took }) => took != null).sort((one, other) => one.began - other.began);
  const longestPause = Math.max(50, sum(timed, ({ took }) => took) / 20);
  const bars = new Map();
  let [reached, skipped] = [null, 0];
  for (const { step, began, took } of timed) {
    skipped += reached == null ? began : Math.max(0, began - reached - longestPause);
    reached = Math.max(reached ?? began, began + took);
    bars.set(step, [began - skipped, took]);
  }
  const whole = Math.max(1, reached - skipped);
  for (const [step, span] of bars) bars.set(step, span.map((part) => `${((100 * part) / whole).toFixed(1)}%`));
  return bars;
}

/** Most rows are as they were, and are then neither built nor compared again. */
function keptRow(page, step, events, bar) {
  const state = `${String(step.index) === page.query.step} ${events.length} ${bar} ${timeOf(step)}`;
  if (drawnRows.get(step)?.state !== state) drawnRows.set(step, { state, view: row(page, step, events, bar) });
  return drawnRows.get(step).view;
}

function row(page, step, events, bar) {
  const isChosen = String(step.index) === page.query.step;
  const onclick = () => page.setQuery({ step: String(step.index) });
  const hasFailedCall = events.some((event) => event.type === "tool_result" && event.status === "failed");
  const tone = step.state === "done" && hasFailedCall ? "bad" : toneOf(step.state);
  const tokens = tokensIn(events);
  return h(
    "li",
    { key: step.index },
    h(
      "button.step",
      { class: tone, onclick, "data-item": "click", "aria-current": isChosen && "step" },
      h("span.index", step.index),
      h("span.dot", { title: step.state }),
      h("span.node", nameOf(step)),
      h("span.summary",
        events.some((event) => event.finding) && h("span.flag", icon("alert"), "guard"),
        step.attempt > 1 && h("span.flag", `attempt ${step.attempt}`),
        visible(summaryOf(step, events).slice(0, LONGEST_SUMMARY))),
      h("span.tokens", tokens > 0 && `${roughly(tokens)} tok`),
      h("span.track", bar && h("span", { "--from": bar[0], "--share": bar[1] })),
      h("span.took", timeOf(step) == null ? step.state : duration(timeOf(step))),
    ),
  );
}

export const nameOf = (step) => step.node.replace(/^__(start|join)__$/, "$1");

function summaryOf(step, events) {
  if (step.error) return step.error.message;
  const last = (type) => events.findLast((event) => event.type === type);
  const { detail = {}, outcome } = last("step_end") ?? {};
  const call = last("tool_result") ?? last("tool_call");
  if (call) return callInWords(call.tool_name, call.tool_args) + (call.tool_output == null ? "" : ` → ${call.tool_output}`);
  if (last("agent_delegate")) return `Delegated to ${last("agent_delegate").target_agent}`;
  if (outcome === "wait" && step.state !== "done") return "Waits for a person";
  if (outcome === "defer") return asText(detail.reason);
  if (Array.isArray(detail.plan)) return detail.plan.map((goal, place) => `${place + 1}. ${goal}`).join("  ");
  if (typeof detail.score === "number") {
    return `${detail.passed ? "Passed" : "Fell short"}, ${detail.score.toFixed(2)}${detail.feedback ? `: ${detail.feedback}` : ""}`;
  }
  if (Array.isArray(detail.calls)) return `Asks for ${detail.calls.map((one) => one.tool).join(", ")}`;
  if ("result" in detail) return asText(detail.result);
  const reply = last("llm_response");
  return reply?.content || (reply?.finish_reason === "tool_calls" ? "Asks for a tool" : step.wrote ?? "");
}

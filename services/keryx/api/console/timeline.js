// A job's steps in order, each with what it did and when.

import { h } from "./dom.js";
import { asText, callInWords, counted, duration, roughly, sum, visible } from "./format.js";
import { button, icon, toneOf } from "./parts.js";

const ROWS = 600; // at a time; a job may have 50,000 steps
const LONGEST_SUMMARY = 240;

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
  return [
    first > 0 && turn(`Show earlier: ${counted(first, "step")}`, Math.max(0, first - ROWS)),
    h("ol.timeline", shown.map((step) => row(page, step, eventsOf(step), bars.get(step)))),
    later > 0 && turn(`Show later: ${counted(later, "step")}`, first + ROWS),
  ];
}

/** Each step's place in time. A long pause, as for a person, is shortened, or it would be all. */
function barsOf(steps) {
  const timed = steps.filter((step) => timeOf(step) != null);
  timed.sort((one, other) => Date.parse(one.started_at) - Date.parse(other.started_at));
  const longestPause = Math.max(50, sum(timed, timeOf) / 20);
  const bars = new Map();
  let [reached, skipped] = [null, 0];
  for (const step of timed) {
    const began = Date.parse(step.started_at);
    skipped += reached == null ? began : Math.max(0, began - reached - longestPause);
    reached = Math.max(reached ?? began, began + timeOf(step));
    bars.set(step, [began - skipped, timeOf(step)]);
  }
  const whole = Math.max(1, reached - skipped);
  for (const [step, span] of bars) bars.set(step, span.map((part) => `${((100 * part) / whole).toFixed(1)}%`));
  return bars;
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
  if ("result" in detail) return asText(detail.result);
  return last("llm_response")?.content || (last("llm_response")?.finish_reason === "tool_calls" ? "Calls for a tool" : "");
}

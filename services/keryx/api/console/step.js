// One step, looked into: its worker, input, output, cost and findings.

import { parseJson } from "./api.js";
import { h } from "./dom.js";
import { asText, count, counted, dollars, duration, sum, visible, words } from "./format.js";
import { badge, figures, icon, jobAnchor, loading, problem, value } from "./parts.js";
import { nameOf, timeOf, tokensIn } from "./timeline.js";

const SENDS_SHOWN = 50; // by the server

/** `content` is what the server read from the log: undefined until it has, or else its error. */
export function stepPanel(step, events, content, close) {
  const ofType = (type) => events.filter((event) => event.type === type);
  const tokens = tokensIn(events);
  const usd = sum(events, (event) => event.usd);
  const failures = ofType("error").filter((event) => !event.finding);
  return h(
    "section.card.inspector",
    { key: step.index, "aria-label": `Step ${step.index}` },
    h("header", h("h2", h("span.quiet", `Step ${step.index}`), nameOf(step)), badge(step.state),
      h("button.plain", { onclick: close, "aria-label": "Close the step" }, icon("close"))),
    h(
      ".body",
      figures([
        ["Took", timeOf(step) == null ? null : duration(timeOf(step))],
        ["Attempt", step.attempt],
        ["Tokens", tokens ? count(tokens) : null],
        ["Cost", usd ? dollars(usd) : null],
        ["Role", step.role],
        ["Worker", step.worker && h("span.id", step.worker)],
      ]),
      part("Findings", events.filter((event) => event.finding).map(finding)),
      part("Errors", failures.length ? failures.map(failure) : step.error && h("p.problem", step.error.message)),
      part("Delegated", ofType("agent_delegate").map((event) => h("p", `${event.target_agent}: `, event.child_id && jobAnchor(event.child_id)))),
      part("Tool calls", ofType("tool_result").map(toolCall)),
      content instanceof Error ? problem(content) : content ? fromTheLog(content) : loading(),
      events.length > 0 && h("details", h("summary", counted(events.length, "event")), value(events)),
    ),
  );
}

function part(title, body) {
  return [body].flat().some(Boolean) && h("section.part", { key: title }, h("h3", title), body);
}

function finding({ finding, error_message }) {
  return h("p.finding", h("b", `${finding.detector}: `), `${error_message} `, h("small", `Action: ${words(String(finding.action))}`));
}

function failure(event) {
  return h("p.problem", event.attempt && h("b", `Attempt ${event.attempt}: `), event.error_message);
}

function toolCall(event) {
  return h(".call", h(".label", h("code", event.tool_name), event.status !== "success" && badge(event.status)),
    value(event.tool_args ?? {}), h(".label", "Returned"), value(asData(event.tool_output ?? "")));
}

/** A tool's object or list reaches the record as text. */
function asData(text) {
  try {
    return /^[[{]/.test(text) ? parseJson(text) : text;
  } catch {
    return text;
  }
}

function fromTheLog({ argument, state, is_partial, writes, sends, model_calls }) {
  const folded = (title, note, body, open = false) =>
    h("details", { key: title, open }, h("summary", title, h("small", note)), body);
  const byKey = [...Map.groupBy(state, (write) => write.key)];
  const given = byKey.map(([key, own]) =>
    own.length === 1
      ? folded(key, own[0].step ? `from step ${own[0].step}` : "from the job", value(own[0].value), byKey.length <= 3)
      : folded(key, `${own.length} writes, merged`, own.map((write) => [h(".label", `Step ${write.step}`), value(write.value)])));
  return [
    part("Model calls", model_calls.map(modelCall)),
    part("Input", [argument && value(argument.value), given, is_partial && h("small", "Older writes are left out.")].flat()),
    part("Output", [
      ...writes.map((write) => [h(".label", h("code", write.key)), value(write.value)]),
      ...sends.map((send) => [h(".label", "Sent to ", h("code", send.node)), value(send.value)]),
      sends.length === SENDS_SHOWN && h("small", "Any further sends are in their own steps."),
    ]),
  ];
}

function modelCall({ purpose, model, messages, tools, reply }) {
  return h(
    ".call",
    h(".label", h("code", model), purpose),
    messages
      ? h("details", h("summary", "Prompt", h("small", counted(messages.length, "message"))),
          messages.map((one) => [h(".label", asText(one?.role)), message(one)]), tools && [h(".label", "Tools"), value(tools)])
      : h("small", "Its prompt was not recorded."),
    h(".label", "Reply"),
    message(reply),
  );
}

function message(one) {
  const call = ({ function: called }) => [h(".label", "Calls ", h("code", visible(asText(called?.name)))), value(called?.arguments)];
  return [one?.content && value(one.content), Array.isArray(one?.tool_calls) && one.tool_calls.map(call)];
}

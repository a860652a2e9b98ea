// A question that waits for a person, with the controls that its kind takes.

import { jobPath, parseVerbatim, post } from "./api.js";
import { h } from "./dom.js";
import { ago, visible, words } from "./format.js";
import { decider } from "./page.js";
import { button, icon, problem, value } from "./parts.js";

/** `about` says whose it is. `onAnswered` gets what was decided, in a word or two. */
export function waitCard(page, jobId, wait, about, onAnswered = () => {}) {
  const name = wait.wait_id;
  const answer = (label, done, valueOf, kind = "", force = false) => {
    const onclick = (event) => {
      const fields = Object.fromEntries(new FormData(event.target.closest("form")));
      const body = { wait_id: name, value: valueOf(fields), force, ...decider.fields(fields.note) };
      page.act(name, () => post(jobPath(jobId, "/resume"), body).then(() => onAnswered(done)), `${done}.`);
    };
    return button(label, onclick, kind, page.isBusy(name));
  };
  const needsForce = page.failure(name)?.code === "needs_force";
  const { title, body, controls } = KINDS[wait.reason](wait.value, answer, needsForce);
  return h(
    "form.card.wait",
    { key: name, tabindex: -1, "data-item": Boolean(about), onsubmit: (event) => event.preventDefault() },
    h("header", h("h2", icon("person"), title),
      h(".byline", about, wait.expires_at && h("span", `expires ${ago(wait.expires_at)}`))),
    h(".body", wait.title && h("p.quiet.for", visible(wait.title)), body, problem(page.failure(name)),
      h(".actions", controls, h("input", { name: "note", placeholder: "Add a note", "aria-label": "Note" }))),
  );
}

const KINDS = {
  approval: (call, answer) => ({
    title: ["Approve ", h("code", visible(String(call.tool))), "?"],
    body: value(call.arguments),
    controls: [answer("Approve", "Approved", () => true, "primary"), answer("Reject", "Rejected", () => false)],
  }),

  guard: ({ detector, message, ...rest }, answer) => ({
    title: `The guard holds this job: ${words(String(detector))}`,
    body: [h("p", String(message)), h("details", h("summary", "The finding"), value(rest))],
    controls: [
      answer("Let it go on", "Let go on", () => true, "primary"),
      answer("Stop the job", "Stopped", () => false, "danger"),
    ],
  }),

  interrupt: (question, answer) => ({
    title: "The job asks",
    body: [value(question), textField("answer", "Your answer, as JSON or plain text")],
    controls: answer("Send answer", "Answered", (fields) => jsonOrText(fields.answer), "primary"),
  }),

  outcome_unknown: (call, answer, needsForce) => ({
    title: ["Did ", h("code", visible(String(call.tool ?? call.node))), " take effect?"],
    body: [
      h("p", "The call began, and left no result. Look at the other system before you answer."),
      call.tool && value(call.arguments),
      textField("result", "If it did: what it would have returned, as JSON or plain text"),
    ],
    controls: [
      answer("It did", "Taken as done", (fields) => ({ action: "done", result: jsonOrText(fields.result) })),
      answer("Run it again", "Running it again", () => ({ action: "retry" })),
      answer("Fail the job", "Failed the job", () => ({ action: "fail" }), "danger"),
      needsForce && answer("Run it again anyway", "Running it again", () => ({ action: "retry" }), "danger", true),
    ],
  }),
};

function textField(name, hint) {
  return h("textarea.code", { name, rows: 2, placeholder: hint, "aria-label": hint });
}

function jsonOrText(text) {
  try {
    return text.trim() ? parseVerbatim(text) : null;
  } catch {
    return text;
  }
}

// The form that sends a job.

import { parseVerbatim, post } from "./api.js";
import { h } from "./dom.js";
import { jobLink } from "./page.js";
import { header, problem } from "./parts.js";

export function submitPage(page) {
  let chosen;
  // Made up here, so that sending again after a lost reply cannot start a second job.
  const digits = [...crypto.getRandomValues(new Uint8Array(8))].map((n) => n.toString(16).padStart(2, "0"));
  const madeUpId = `job-${digits.join("")}`;

  const send = (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target));
    page.act("send", async () => {
      const { id } = await post("jobs", jobOf(fields, madeUpId));
      location.hash = jobLink(id);
    });
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  };

  return () => {
    const { agents = [], graphs = [] } = page.shell.overview ?? {};
    const offered = [...agents.map((a) => `agent:${a}`), ...graphs.map((g) => `graph:${g}`)];
    const targets = offered.length ? offered : ["agent:default"];
    const target = [chosen, "agent:default"].find((one) => targets.includes(one)) ?? targets[0];
    const isGraph = target.startsWith("graph:");
    const onchange = (event) => ((chosen = event.target.value), page.draw());
    return [
      header("New job"),
      h(
        "form.card.form",
        { onsubmit: send, onkeydown },
        field("Agent or graph", h("select", { name: "target", value: target, onchange },
          targets.map((one) => h("option", { key: one, value: one }, one.replace(":", " "))))),
        field(isGraph ? "Input" : "Objective",
          h("textarea", { name: "task", rows: 6, autofocus: true, required: !isGraph, class: `task ${isGraph ? "code" : ""}`,
            placeholder: isGraph ? '{"ticket": 9}' : "What should it do?" }),
          isGraph && "As JSON."),
        h(
          "details",
          h("summary", "More options"),
          h(
            ".grid",
            field("Id", h("input", { name: "id", placeholder: madeUpId, maxlength: 200 })),
            field("Thread", h("input", { name: "thread", maxlength: 200 }), "Its jobs run in order, and share state."),
            field("Priority", h("select", { name: "priority" }, ["normal", "high", "low"].map((p) => h("option", p)))),
            field("Model", h("input", { name: "model", placeholder: "The agent’s own" })),
            field("Most tokens", h("input", { name: "tokens", type: "number", min: 1 })),
            field("Most dollars", h("input", { name: "usd", type: "number", min: 0, step: "any" })),
            field("Metadata", h("textarea.code", { name: "metadata", placeholder: "{}" }), "Only echoed in the result."),
            field("Context", h("textarea.code", { name: "context", placeholder: "{}", autocomplete: "off" }),
              "Reaches code, and is never shown again."),
          ),
        ),
        problem(page.failure("send")),
        h(".actions", h("button.button.primary", { "aria-busy": page.isBusy("send") && "true" }, "Send job"),
          h("small", h("kbd", "Ctrl"), h("kbd", "Enter"))),
      ),
    ];
  };
}

function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

function jobOf(fields, madeUpId) {
  const [, kind, name] = fields.target.match(/^(\w+):(.*)$/s);
  const number = (text) => (text ? Number(text) : undefined);
  return {
    id: fields.id.trim() || madeUpId,
    [kind]: name,
    ...(kind === "graph" ? { input: jsonIn("The input", fields.task) } : { objective: fields.task }),
    thread: fields.thread.trim() || undefined,
    model: fields.model.trim() || undefined,
    priority: fields.priority,
    budget: fields.tokens || fields.usd ? { tokens: number(fields.tokens), usd: number(fields.usd) } : undefined,
    metadata: jsonIn("The metadata", fields.metadata),
    context: jsonIn("The context", fields.context),
  };
}

export function jsonIn(what, text) {
  try {
    return text.trim() ? parseVerbatim(text) : undefined;
  } catch (error) {
    throw new Error(`${what} is not JSON: ${error.message}`);
  }
}

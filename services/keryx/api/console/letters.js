// Dead letters: failures, which can be redriven, and low scores, which a person settles.

import { get, parseVerbatim, post } from "./api.js";
import { h } from "./dom.js";
import { roughly, words } from "./format.js";
import { link } from "./page.js";
import { badge, button, empty, header, jobAnchor, loading, problem, segments, time } from "./parts.js";
import { overruleButton } from "./score.js";
import { jsonIn } from "./submit.js";

export function lettersPage(page) {
  const isLow = page.query.show === "low-scores";
  const kind = isLow ? "low_score" : ["failed_job", "rejected_message"];
  const opened = new Map();
  let letters, next, unseen;

  // Letters stay where they are while the page is open, so that no button moves under a click.
  page.poll(3000, async () => {
    const { cursor, all } = page.query;
    const fresh = await get("dead-letters", { kind, cursor, redriven: all });
    if (!letters?.length) ({ letters, next } = fresh);
    unseen = fresh.letters.some((letter) => letter.letter_id > letters[0].letter_id);
  });

  const go = (changes) => (location.hash = link("dead-letters", { ...page.query, cursor: null, ...changes }));
  const settle = (letter) => (letter.redriven_at = new Date().toISOString());

  function redrive(letter, label, correctionOf = () => undefined) {
    const id = letter.letter_id;
    const onclick = (event) => {
      const text = event.target.closest("article").querySelector("textarea")?.value;
      const action = async () => {
        await post(`dead-letters/${id}/redrive`, correctionOf(text));
        opened.delete(id);
        settle(letter);
      };
      page.act(id, action, "Redriven.");
    };
    return button(label, onclick, "primary", page.isBusy(id));
  }

  function controls(letter) {
    const id = letter.letter_id;
    if (letter.redriven_at) return badge(isLow ? "settled" : "redriven", "good");
    if (isLow) return [true, false].map((is) => overruleButton(page, id, letter.id, is, () => settle(letter)));
    if (letter.kind === "failed_job") return redrive(letter, "Redrive");
    const open = () => page.act(id, async () => opened.set(id, await get(`dead-letters/${id}`, {}, parseVerbatim)));
    return opened.has(id) ? button("Close", () => (opened.delete(id), page.draw())) : button("Correct…", open);
  }

  function editor(letter, { message, has_context, is_whole }) {
    const text = typeof message === "string" ? message : message ? JSON.stringify(message, null, 2) : "";
    const correction = (edited) => (edited === text ? undefined : jsonIn("The message", edited));
    const kept = typeof message === "string" ? "It is cut off where its context begins." : "Its context is hidden, and is kept.";
    return h(
      ".editor",
      h("textarea.code", { value: text, rows: Math.min(16, text.split("\n").length + 1), spellcheck: "false", "aria-label": "The message" }),
      h(".actions", redrive(letter, "Redrive", correction),
        h("small", has_context && `${kept} `, !is_whole && "Write out whatever is masked or cut before you send a change.")),
    );
  }

  function one(letter) {
    const id = letter.letter_id;
    return h(
      "article.letter",
      { key: id, tabindex: -1, "data-item": true },
      h(
        ".about",
        h(".byline", badge(letter.kind, isLow ? "ask" : "bad"), letter.id && jobAnchor(letter.id),
          !isLow && h("span", words(letter.reason.code)), time(letter.timestamp), h("span", `#${id}`)),
        h("p", letter.reason.message),
      ),
      h(".actions", controls(letter)),
      opened.has(id) && editor(letter, opened.get(id)),
      problem(page.failure(id)),
    );
  }

  function list() {
    if (!letters) return page.error ? null : loading();
    if (letters.length) return h(".card", letters.map(one));
    return isLow
      ? empty("scores", "No low scores to look at", "A completed run that scores too low to be harvested arrives here.")
      : empty("letters", "No dead letters", "Failed jobs and messages that could not be read arrive here.");
  }

  return () => {
    const { dead_letters: failures, low_scores: lows } = page.shell.overview ?? {};
    const tab = (label, number) => [label, number > 0 && h("small", roughly(number))];
    const showNew = () => ((letters = null), page.refresh());
    return [
      header("Dead letters", isLow
        ? "These jobs completed. Harvest a run to train on it, or discard it."
        : "Redriving retries a job from where it stopped, or sends a message again.",
        unseen && button("Show new ones", showNew)),
      h(
        ".toolbar",
        segments("Kind", [["", tab("Failures", failures)], ["low-scores", tab("Low scores", lows)]],
          page.query.show ?? "", (show) => go({ show })),
        h("label.choice", h("input", { type: "checkbox", checked: page.query.all, onchange: (e) => go({ all: e.target.checked || null }) }),
          "Include those dealt with"),
      ),
      list(),
      h(".pager", next && h("a.button", { href: link("dead-letters", { ...page.query, cursor: next }) }, "Older")),
    ];
  };
}

// Everything that waits for a person.

import { get } from "./api.js";
import { h } from "./dom.js";
import { link } from "./page.js";
import { empty, header, icon, jobAnchor, loading, segments, time } from "./parts.js";
import { waitCard } from "./waits.js";

const REASONS = [
  ["", "All"], ["approval", "Approvals"], ["interrupt", "Questions"], ["guard", "Guard holds"],
  ["outcome_unknown", "Unknown outcomes"],
];

export function inboxPage(page) {
  // A settled wait keeps its place and size. Otherwise the next would slide under a second click.
  const seen = new Map();
  let next;

  page.poll(2000, async () => {
    const { reason, cursor } = page.query;
    const open = await get("waits", { reason, cursor });
    for (const wait of open.waits) if (!seen.has(wait.wait_id)) seen.set(wait.wait_id, wait);
    for (const [id, wait] of seen) {
      const isListed = open.waits.some((one) => one.wait_id === id);
      const wouldBe = !open.next || wait.opened_at < open.waits.at(-1).opened_at;
      if (!isListed && wouldBe) wait.outcome ??= "Settled elsewhere";
    }
    next = open.next;
  });

  function one(wait) {
    const about = [jobAnchor(wait.job, { step: wait.step }), h("span", wait.target.replace(":", " ")), time(wait.opened_at)];
    return h(
      ".entry",
      { key: wait.wait_id },
      h("div", { inert: Boolean(wait.outcome) }, waitCard(page, wait.job, wait, about, (done) => (wait.outcome = done))),
      wait.outcome && h("p.settled", icon("check"), h("b", wait.outcome), jobAnchor(wait.job)),
    );
  }

  function list() {
    if (seen.size) return h(".stack.narrow", [...seen.values()].map(one));
    if (next === undefined) return page.error ? null : loading();
    return empty("inbox", "Nothing waits for you", "Approvals, questions, guard holds and unknown outcomes arrive here.");
  }

  return () => [
    header("Inbox", "The oldest first. A job that waits holds no worker."),
    h(".toolbar", segments("Kind", REASONS, page.query.reason ?? "", (reason) => (location.hash = link("inbox", { reason })))),
    list(),
    h(".pager", next && h("a.button", { href: link("inbox", { ...page.query, cursor: next }) }, "Later ones")),
  ];
}

// Workers, and the work that is waiting for them.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, counted, duration } from "./format.js";
import { link } from "./page.js";
import { badge, card, empty, figures, header, icon, loading, table, time } from "./parts.js";

const WORKERS = [
  ["Status", (worker) => badge(worker.alive ? "alive" : "stopped"), "fit"],
  ["Worker", (worker) => h("span.id", worker.id)],
  ["Roles", (worker) => worker.roles.join(", ")],
  ["Running", (worker) => count(worker.running), "number"],
  ["Claimed", (worker) => count(worker.claims_from_kafka + worker.claims_from_postgres), "number extra"],
  ["Started", (worker) => time(worker.started_at), "number extra"],
  ["Last seen", (worker) => time(worker.seen_at), "number extra"],
];

const TARGETS = [
  ["Name", ({ target }) => (isSendable(target) ? h("a", { href: link("jobs", { target }) }, target.replace(":", " ")) : target)],
  ["Queued", (row) => count(row.queued), "number"],
  ["Running", (row) => count(row.running), "number"],
  ["Most at once", (row) => row.max_active ?? "default", "number"],
];

const isSendable = (target) => /^(agent|graph):/.test(target);

export function workersPage(page) {
  let workers, backlog;
  page.poll(2000, async () => ([{ workers }, backlog] = await Promise.all([get("workers"), get("backlog")])));

  function content() {
    if (!backlog) return page.error ? null : loading();
    if (!workers.length && !backlog.roles.length) {
      return empty("workers", "No worker has run here",
        ["Start ", h("code", "keryx dev"), ", or ", h("code", "keryx worker --role all"), "."]);
    }
    const targets = backlog.targets.filter((row) => isSendable(row.target) || row.queued || row.running);
    return h(
      ".stack",
      !backlog.keepers && h("p.standing.bad", icon("alert"),
        "No keeper is running, so no job is taken in, woken, rescued or published."),
      h(".tiles", backlog.roles.map(pool), keepers(backlog)),
      workers.length > 0 && card("Processes", null, table(WORKERS, workers, (worker) => ({ key: worker.id }))),
      card("Agents and graphs", null, table(TARGETS, targets, (row) => ({ key: row.target }))),
    );
  }

  return () => [header("Workers", "Each role is a pool. Any of its workers may run any step of that role."), content()];
}

function pool(role) {
  const staff = counted(role.workers, "worker");
  const tone = role.workers ? "good" : role.ready ? "bad" : "ask";
  const oldest = role.ready ? `The oldest has waited ${duration(role.oldest_ready_seconds * 1000)}.` : "No backlog.";
  const steps = [["Ready", role.ready], ["Running", role.running], ["Timers", role.scheduled]];
  return card(role.role, badge(staff, tone),
    h(".body", figures(steps.map(([name, number]) => [name, count(number)])), h("small", oldest)));
}

function keepers(backlog) {
  return card("keeper", badge(counted(backlog.keepers, "worker"), backlog.keepers ? "good" : "bad"),
    h(".body", figures([["To publish", count(backlog.unpublished)]]), h("small", "Intake, timers and rescue.")));
}

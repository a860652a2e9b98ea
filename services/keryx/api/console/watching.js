// One job, kept up to date: its steps by asking, and its events as they stream.

import { follow, get, jobPath } from "./api.js";

export function watchJob(page, id) {
  const watched = { job: null, steps: [], missing: null, content: new Map(), eventsOf };
  const events = new Map();
  let lastEvent, stream, poke;
  let streamedAt = null; // how far the job had come when its events were last read to their end

  function eventsOf(step) {
    return events.get(step.index) ?? [];
  }

  async function load() {
    // A step that is done never changes, so it is asked for once.
    const open = watched.steps.find((step) => step.state !== "done");
    const from = open?.index ?? (watched.steps.at(-1)?.index ?? -1) + 1;
    try {
      watched.job = await get(jobPath(id), { from_step: from });
    } catch (error) {
      if (![404, 422].includes(error.status)) throw error;
      return Object.assign(watched, { job: null, steps: [], missing: error });
    }
    for (const step of watched.job.steps) step.wrote = watched.job.wrote[step.index];
    watched.steps = [...watched.steps.filter((step) => step.index < from), ...watched.job.steps];
    listen();
    page.draw();
    await lookInto(watched.steps.find((step) => String(step.index) === page.query.step));
  }

  async function listen() {
    const { status, result } = watched.job;
    const progress = `${status} ${result?.sequence}`;
    if (stream || document.hidden || (result && progress === streamedAt)) return;
    stream = new AbortController();
    try {
      await follow(jobPath(id, "/events"), lastEvent, AbortSignal.any([stream.signal, page.signal]), take);
      streamedAt = progress;
    } catch {
      // The next poll says what is wrong, and opens it again from the last event.
    }
    stream = null;
  }

  function take(batch, last) {
    lastEvent = last;
    for (const event of batch) {
      if (!events.has(event.step_index)) events.set(event.step_index, []);
      events.get(event.step_index).push(event);
    }
    page.draw();
    if (!watched.job?.result) poke ??= setTimeout(() => ((poke = null), page.refresh()), 250 + watched.steps.length / 2);
  }

  async function lookInto(step) {
    const version = step && `${step.state} ${step.attempt}`;
    const known = step && watched.content.get(step.index);
    if (!step || (known?.version === version && !(known instanceof Error))) return;
    const content = await get(jobPath(id, `/steps/${step.index}`)).catch((error) => error);
    watched.content.set(step.index, Object.assign(content, { version }));
  }

  // A browser has six connections for a server, so a hidden tab gives its own up.
  document.addEventListener("visibilitychange", () => document.hidden && stream?.abort(), { signal: page.signal });
  page.poll(() => (watched.job?.ended_at ? 3000 : 1000), load);
  return watched;
}

// What a page is given while it is open: its address, polling, and actions with their outcome.

import { queryString } from "./api.js";

const NAME = "keryx.name";

export const decider = {
  get: () => localStorage.getItem(NAME) ?? "",
  set: (name) => localStorage.setItem(NAME, name),
  fields: (note) => ({ by: decider.get().trim() || "console", note: note?.trim() || undefined }),
};

export function link(path, query = {}) {
  const rest = queryString(query);
  return `#/${path}${rest && `?${rest}`}`;
}

export const jobLink = (id, query) => link(`jobs/${encodeURIComponent(id)}`, query);

export class Page {
  /** Why the last poll failed, if it did. What was shown before stays. */
  error = null;
  /** Single keys that the page answers to. */
  keys = {};
  #closing = new AbortController();
  #polls = [];
  #busy = new Set();
  #failures = new Map();

  constructor(shell, path, query) {
    Object.assign(this, { shell, path, query, draw: shell.draw, signal: this.#closing.signal });
  }

  close() {
    this.#closing.abort();
  }

  /** Changes the address, and leaves nothing in the browser's history. */
  setQuery(changes, { reload = true } = {}) {
    this.query = { ...this.query, ...changes };
    history.replaceState(null, "", link(this.path, this.query));
    if (reload) this.refresh();
    this.draw();
  }

  refresh() {
    this.#polls.forEach((poll) => poll.wake());
  }

  /**
   * Loads now, and again after each pause while the tab can be seen. A slow answer lengthens the
   * pause, so that open tabs cannot keep a database busy. `pause` is milliseconds, or gives them.
   */
  async poll(pause, load) {
    const poll = {};
    this.#polls.push(poll);
    while (!this.signal.aborted) {
      const woken = new Promise((wake) => (poll.wake = wake));
      const began = performance.now();
      this.error = await load().then(() => null, (error) => error);
      this.draw();
      const usual = typeof pause === "function" ? pause() : pause;
      const rest = Math.max(usual, Math.min(30_000, 5 * (performance.now() - began)));
      await Promise.race([woken, new Promise((done) => setTimeout(done, rest))]);
      while (document.hidden && !this.signal.aborted) await visibilityChange();
    }
  }

  isBusy = (name) => this.#busy.has(name);
  failure = (name) => this.#failures.get(name);

  /** Runs an action, once at a time. Its error stays, under its name, to be shown beside it. */
  async act(name, action, success) {
    if (this.#busy.has(name)) return;
    this.#busy.add(name);
    this.#failures.delete(name);
    this.draw();
    try {
      await action();
      if (success) this.shell.toast(success);
    } catch (error) {
      this.#failures.set(name, error);
    }
    this.#busy.delete(name);
    this.shell.refresh();
    this.draw();
  }
}

function visibilityChange() {
  return new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
}

// Calls to /v1. Addresses are relative, so that a proxy may serve all this under a prefix.

const TOKEN = "keryx.token";

export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN),
  set: (value, isLasting) => (isLasting ? localStorage : sessionStorage).setItem(TOKEN, value),
  forget: () => [sessionStorage, localStorage].forEach((store) => store.removeItem(TOKEN)),
};

/** Keeps every digit of an integer that a double cannot hold: a person may be approving it. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

/** For what is to be sent on: each number stays as it was written, so 1.0 does not become 1. */
export function parseVerbatim(text) {
  if (!JSON.rawJSON) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
}

/** A job's route. Browsers resolve `..` in a path, and some proxies unescape a slash. */
export function jobPath(id, rest = "") {
  const escaped = encodeURIComponent(id);
  return /^\.+$|[/\\]/.test(id) ? `jobs/-${rest}?job=${escaped}` : `jobs/${escaped}${rest}`;
}

export function queryString(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    [value].flat().flatMap((one) => (one == null || one === "" ? [] : [[name, one]])),
  );
  return new URLSearchParams(pairs).toString();
}

export async function get(path, parameters = {}, parse = parseJson) {
  const query = queryString(parameters);
  const reply = await send(query ? `${path}${path.includes("?") ? "&" : "?"}${query}` : path);
  return parse(await reply.text());
}

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const reply = await send(path, { method: "POST", headers, body: JSON.stringify(body) });
  return parseJson(await reply.text());
}

/** Reads server-sent events, as EventSource cannot send a token. Gives them on in batches. */
export async function follow(path, lastId, signal, onMessages) {
  const reply = await send(path, { signal, headers: lastId ? { "Last-Event-ID": lastId } : {} });
  if (reply.status === 204) return;
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const frames = (rest + part.value).split("\n\n");
    rest = frames.pop();
    const found = frames.map((frame) => frame.match(/^id: (\S+)\ndata: (.*)$/s)).filter(Boolean);
    if (found.length) onMessages(found.map((match) => parseJson(match[2])), found.at(-1)[1]);
  }
}

async function send(path, options = {}) {
  const headers = { ...options.headers };
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  let reply;
  try {
    reply = await fetch(`v1/${path}`, { ...options, headers });
  } catch {
    throw new ApiError(0, "offline", "The keryx server does not answer.");
  }
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  if (reply.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(reply.status, error?.code, error?.message ?? `HTTP ${reply.status}`);
}

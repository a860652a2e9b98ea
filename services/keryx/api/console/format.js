// Numbers, times and names in words.

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const twoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const count = (number) => whole.format(number);
export const roughly = (number) => (number < 10_000 ? count(number) : brief.format(number));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;
export const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
export const fullTime = (time) => moment.format(new Date(time));

export function dollars(usd) {
  if (!usd) return "–";
  return `$${usd < 0.1 ? twoDigits.format(usd) : usd.toLocaleString("en", CENTS)}`;
}
const CENTS = { minimumFractionDigits: 2, maximumFractionDigits: 2 };

export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  if (seconds < 172_800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit || (unit === "s" && Math.abs(seconds) < 5)) return "just now";
  const span = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `${span} ago` : `in ${span}`;
}
const UNITS = [["d", 86_400], ["h", 3600], ["min", 60], ["s", 1]];

/** Characters that would hide or reorder text are spelt out, so that what is read is what runs. */
export function visible(text) {
  const hidden = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
  return text.replace(hidden, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value) ?? "");

export function callInWords(tool, args) {
  const listed = Object.entries(args ?? {}).map(([name, v]) => `${name}=${JSON.stringify(v)}`);
  return `${tool}(${listed.join(", ")})`;
}

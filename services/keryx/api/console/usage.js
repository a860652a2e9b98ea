// What model calls have used and cost.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, count, counted, dollars, duration, fullTime, roughly, sum, tokensOf } from "./format.js";
import { card, empty, figures, header, jobAnchor, loading, meter, segments, table } from "./parts.js";

export const SPANS = [["3600", "Hour"], ["86400", "Day"], ["604800", "Week"], ["2592000", "30 days"]];
const GROUPS = ["agent", "model", "tier", "purpose", "job"];

export function usagePage(page) {
  let shown;
  const asked = () => ({ seconds: page.query.seconds ?? "86400", by: page.query.by ?? "agent" });

  page.poll(15_000, async () => {
    const { seconds, by } = asked();
    const [usage, overTime] = await Promise.all([get("usage", { seconds, by }), get("usage/periods", { seconds })]);
    shown = { seconds: Number(seconds), by, ...usage, ...overTime };
  });

  function content() {
    if (!shown) return page.error ? null : loading();
    const { groups, periods, by } = shown;
    if (!groups.length) return empty("usage", "No model calls in this time", "Each call’s tokens, price and latency are entered here.");
    const total = (name) => sum(periods, (period) => period[name]);
    const unpriced = sum(groups, (group) => group.unpriced_calls);
    const choice = segments("Group by", GROUPS.map((g) => [g, capital(g)]), asked().by, (to) => page.setQuery({ by: to }));
    return h(
      ".stack",
      h(".card.totals", h(".body",
        figures([["Cost", dollars(total("usd"))], ["Model calls", count(total("calls"))],
          ["Input tokens", roughly(total("input_tokens"))], ["Output tokens", roughly(total("output_tokens"))]]),
        chart(shown))),
      card("Where it went", choice, table(columns(by, sum(periods, tokensOf)), groups)),
      unpriced > 0 && h("small", `Costs leave out ${counted(unpriced, "call")} with no known price. KERYX_MODEL_PRICES sets prices.`),
    );
  }

  return () => [
    header("Usage", "Every model call of a committed step.",
      segments("Time", SPANS, asked().seconds, (seconds) => page.setQuery({ seconds }))),
    content(),
  ];
}

function columns(by, tokens) {
  return [
    [capital(by), (group) => (by === "job" ? jobAnchor(group.job) : group[by] ?? "–")],
    ["Share of tokens", (group) => meter(Math.min(1, tokensOf(group) / (tokens || 1))), "extra"],
    ["Calls", (group) => count(group.calls), "number"],
    ["Failed", (group) => count(group.failed_calls), "number extra"],
    ["Cached", (group) => count(group.cache_hits), "number extra"],
    ["Input", (group) => roughly(group.input_tokens), "number"],
    ["Output", (group) => roughly(group.output_tokens), "number"],
    ["Median", (group) => duration(group.p50_ms), "number extra"],
    ["95th", (group) => duration(group.p95_ms), "number extra"],
    ["Cost", (group) => dollars(group.usd), "number"],
  ];
}

function chart({ periods, period_seconds, seconds }) {
  const size = period_seconds * 1000;
  const byStart = new Map(periods.map((period) => [Date.parse(period.start), period]));
  const last = Math.max(Math.floor(Date.now() / size) * size, ...byStart.keys());
  const length = Math.ceil(seconds / period_seconds) + 1;
  const starts = Array.from({ length }, (_, place) => last - (length - 1 - place) * size);
  const most = Math.max(1, ...periods.map(tokensOf));
  const bar = (start) => {
    const period = byStart.get(start);
    const said = period ? `${counted(tokensOf(period), "token")}, ${counted(period.calls, "call")}` : "no calls";
    return h("span", { title: `${fullTime(start)}: ${said}` },
      period && h("span", { "--share": `${(100 * tokensOf(period)) / most}%` }));
  };
  return h(
    "figure.chart",
    h(".bars", { role: "img", "aria-label": "Tokens over time" }, starts.map(bar)),
    h("figcaption", h("span", fullTime(starts[0])), h("span", `Tokens, up to ${roughly(most)} a bar`), h("span", "Now")),
  );
}

"""A model call as the flight record, the ledger and the job's budget see it."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from keryx import metrics
from keryx.contracts.encoding import clip
from keryx.enforcement.exchanges import Exchange
from keryx.redaction import redact
from keryx.runtime import RunningStep, StepError

if TYPE_CHECKING:
    from keryx.rerun.recording import RecordedReply

_CHARACTERS_PER_TOKEN = 4  # for servers that report no usage: a budget must still bind
_LARGEST_FIGURE = 10**12
# In characters, for one attempt. Postgres refuses a commit of 256 MiB, and so would fail the job.
_PROMPTS_UNTIL, _REPLIES_UNTIL = 8 * 2**20, 24 * 2**20


class Entry:
    def __init__(
        self, step: RunningStep, model: str, purpose: str | None, escalation: str | None = None
    ) -> None:
        self.step = step
        self.purpose = purpose
        self.escalation = escalation
        self.tier = "outer" if escalation or model == step.settings.outer_model else "inner"
        self._model = _name(model)
        self._about = {"model": self._model, "purpose": purpose, "tier": self.tier}
        self.request = self._about | {"escalation": escalation}  # the fields of its first event
        self.start()

    def start(self) -> None:
        self._started = time.monotonic()

    def put_off(self, why: str) -> None:
        self._record(status="skipped", error_message=why)

    def failed(self, code: str, message: str) -> None:
        took = self._record(status="failed", error_code=code, error_message=message)
        self._enter(self._model, took, failed=True)

    def answered(
        self,
        usage: Mapping[str, Any],
        characters: Callable[[], tuple[int, int]],
        exchange: Exchange | None = None,
        **fields: Any,
    ) -> float | None:
        """`usage` is as the server sent it. Returns the cost, if a price is known."""
        reported = [_figure(usage.get(name)) for name in ("prompt_tokens", "completion_tokens")]
        sizes = characters() if None in reported else (0, 0)
        asked, written = (
            size // _CHARACTERS_PER_TOKEN if tokens is None else int(tokens)
            for tokens, size in zip(reported, sizes, strict=True)
        )
        cache = usage.get("cache") if usage.get("cache") in ("hit", "merged") else None
        route = _name(usage["route"]) if isinstance(usage.get("route"), str) else self._model
        usd = _figure(usage.get("cost"))
        if usd is None and (price := (self.step.settings.model_prices or {}).get(self._model)):
            usd = 0 if cache else (asked * price.input + written * price.output) / 1e6
        # Cached answers count too: otherwise a loop of them would have no bound.
        self.step.charge(asked, written)
        took = self._record(
            status="success",
            prompt_tokens=None if reported[0] is None else asked,
            completion_tokens=None if reported[1] is None else written,
            usd=usd,
            cache=cache,
            route=None if route == self._model else route,
            **fields,
        )
        tokens = {"input_tokens": asked, "output_tokens": written}
        kept = self._kept(exchange) if exchange else {}
        self._enter(route, took, cached=bool(cache), usd=usd, **tokens, **kept)
        if usd:  # only a configured model has a price, so the label is bounded
            metrics.usd.labels(route).inc(usd)
        return usd

    def replayed(self, recorded: "RecordedReply", **fields: Any) -> None:
        """It costs nothing, and is no call to the ledger. It is kept, for a replay of this job."""
        marks = self.step.rerun.marks_of(recorded.step)
        self._record(status="success", usd=0.0, **marks, **fields)
        self.step.model_calls.append(recorded.stored())

    def _kept(self, exchange: Exchange) -> dict[str, Any]:
        step = self.step
        for with_prompt, most in ((True, _PROMPTS_UNTIL), (False, _REPLIES_UNTIL)):
            if step.recorded_size < most and (step.settings.record_prompts or not with_prompt):
                row = exchange.stored(with_prompt)
                texts = (row["reply"], row.get("tools") or "", *row.get("messages", ()))
                if (size := step.recorded_size + sum(map(len, texts))) <= most:
                    step.recorded_size = size
                    return row
        return {}

    def _record(self, **fields: Any) -> float:
        took = round((time.monotonic() - self._started) * 1000, 1)
        self.step.record("llm_response", **self._about, duration_ms=took, **fields)
        return took

    def _enter(self, model: str, took: float, **figures: Any) -> None:
        nothing = {"failed": False, "cached": False, "input_tokens": 0, "output_tokens": 0}
        row = self._about | nothing | {"model": model, "milliseconds": took, "usd": None}
        self.step.model_calls.append(row | figures)


def unpriced(model: str) -> StepError:
    return StepError(
        "unpriced_budget",
        f"The job has a budget.usd, and no price is known for the model {_name(model)!r}. Give it "
        "`usd_per_million` in the gateway, or set KERYX_MODEL_PRICES, or use budget.tokens.",
    )


def _name(model: str) -> str:
    """Fit for a column of text."""
    return "".join(filter(str.isprintable, clip(redact(model), 200)))


def _figure(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and 0 <= value < _LARGEST_FIGURE else None

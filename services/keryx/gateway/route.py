"""One configured model, with its cache, its quota and its breaker."""

import copy
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from opentelemetry.trace import SpanKind

from keryx import tracing
from keryx.adapters.presence import NotLoadedError, Presence
from keryx.gateway import metrics
from keryx.gateway.allowance import Charge, Cost, Limits
from keryx.gateway.breaker import Breaker
from keryx.gateway.cache import Cache, key_of
from keryx.gateway.call import PRIORITIES, Call
from keryx.gateway.completions import Answer
from keryx.gateway.config import RouteConfig
from keryx.gateway.errors import ApiError, ProviderError, invalid
from keryx.gateway.forecast import Forecast
from keryx.gateway.quota import Quota
from keryx.gateway.sharing import Sharing
from keryx.gateway.shelves import Shelves
from keryx.gateway.upstream import Upstream
from keryx.spans import span

log = logging.getLogger("keryx")

_SURELY_TOO_LONG = 1.25  # of the context, since a prompt's tokens are a guess
_SHORTEST_HOLD, _LONGEST_GUESSED_HOLD = 0.1, 30


class Serving(NamedTuple):
    """An adapter that answers in place of a route's own model."""

    upstream: Upstream
    presence: Presence


class Route:
    """`serving` may be replaced at any time. A call that has begun ends on the old one, and
    cached replies belong to the upstream that gave them."""

    def __init__(
        self, name: str, config: RouteConfig, upstream: Upstream, sharing: Sharing, shelves: Shelves
    ) -> None:
        self.name = name
        self.config = config
        self.upstream = upstream
        self.serving: Serving | None = None
        self.is_pinned = False
        self.quota = Quota(name, Limits(config.rpm, config.tpm), sharing)
        self.breaker = Breaker(name, config.breaker_failures, config.breaker_seconds)
        self._cache = Cache(shelves, config.cache_seconds) if config.cache_seconds else None
        self._forecast = Forecast(config.max_tokens)
        self._throttlings = 0

    def pinned_to(self, serving: Serving) -> "Route":
        """The route as one adapter alone answers it. Its failures open no breaker but its own."""
        pinned, config = copy.copy(self), self.config
        pinned.serving, pinned.is_pinned = serving, True
        model = serving.upstream.model
        pinned.breaker = Breaker(model, config.breaker_failures, config.breaker_seconds)
        return pinned

    def objection_to(self, call: Call) -> ApiError | None:
        """Why this route cannot take the call, however long it waits."""
        config, model = self.config, f"The model {self.name!r}"
        if call.budget is not None:
            if config.usd_per_million is None:
                message = f"{model} has no price to hold a budget to. Give it usd_per_million."
                return ApiError(402, "price_unknown", message)
            if (usd := config.usd_per_million.of(call.prompt_tokens, 0)) > max(call.budget, 0):
                message = f"The prompt alone would cost about ${usd:.6f} on {self.name!r}"
                return ApiError(402, "budget_exceeded", f"{message}; ${call.budget:g} is left.")
        if not config.tools and call.body.get("tools"):
            message = f"{model} does not support `tools`. Describe them in the prompt."
            return invalid("tools", message, "unsupported_parameter")
        if config.max_model_len and call.prompt_tokens > config.max_model_len * _SURELY_TOO_LONG:
            message = (
                f"{model} has a maximum context length of {config.max_model_len} tokens, "
                f"and the prompt has about {call.prompt_tokens}."
            )
            return invalid("messages", message, "context_length_exceeded")
        return None

    async def answer(self, call: Call, has_fallback: bool) -> Answer:
        """With a fallback, it raises HeldError rather than wait out the provider's pause."""
        answer, answered_by = await self._as_promoted(call, has_fallback)
        answer.route = self.name
        usage = answer.body["usage"]
        for name in ("cost", "cache"):  # the provider's own would be taken for ours
            usage.pop(name, None)
        usage["route"] = answered_by
        if price := self.config.usd_per_million:
            usage["cost"] = 0 if answer.cache else round(price.of(*answer.tokens), 12)
        if answer.cache:
            usage["cache"] = answer.cache
        return answer

    async def _as_promoted(self, call: Call, has_fallback: bool) -> tuple[Answer, str]:
        """If the adapter cannot be loaded, the model beneath it is better than none."""
        if serving := self.serving:
            try:
                answer = await serving.presence.call(
                    lambda: self._from(serving.upstream, call, has_fallback), _may_be_forgotten
                )
                return answer, serving.upstream.model
            except NotLoadedError as error:
                if self.is_pinned or not call.takes_fallback:
                    raise ProviderError("denied", 502, "provider_refused", str(error)) from None
        return await self._from(self.upstream, call, has_fallback), self.name

    async def _from(self, upstream: Upstream, call: Call, has_fallback: bool) -> Answer:
        try:
            return await self._answer(call, upstream, has_fallback)
        except ProviderError as error:
            if not upstream.stops_asking_for_usage(call, error):
                raise
            return await self._answer(call, upstream, has_fallback)

    async def _answer(self, call: Call, upstream: Upstream, has_fallback: bool) -> Answer:
        if self._cache is None or call.skips_cache:
            async with self._turn(call, upstream, has_fallback) as send:
                return await send()
        key = key_of(call, upstream, self.config.max_tokens)
        return await self._cache.answer(
            key, call, has_fallback, lambda: self._turn(call, upstream, has_fallback)
        )

    @asynccontextmanager
    async def _turn(
        self, call: Call, upstream: Upstream, has_fallback: bool
    ) -> AsyncIterator[Callable[[], Awaitable[Answer]]]:
        self._check_breaker()
        began = time.monotonic()
        cost = self._forecast.cost_of(call) if self.config.tpm else Cost()
        unused = await self.quota.reserve(call, cost, has_fallback)

        async def send() -> Answer:
            nonlocal unused
            self._check_breaker()
            self.breaker.sending()
            metrics.wait.labels(self.name, PRIORITIES[call.lane]).observe(time.monotonic() - began)
            charge, unused = unused, None
            return await self._send(call, upstream, charge, cost)

        try:
            yield send
        finally:
            self.quota.give_back(unused)

    async def _send(
        self, call: Call, upstream: Upstream, charge: Charge | None, cost: Cost
    ) -> Answer:
        used = cost.reserved  # unless the provider says otherwise
        began = time.monotonic()
        try:
            answer = Answer(await self._traced(call, upstream))
            used = sum(answer.tokens)
        except ProviderError as error:
            used = used if error.fault == "timeout" or call.has_begun else 0
            await self._failed(error)
            raise
        finally:
            self.quota.settle(charge, cost, used)
        self.breaker.succeeded()
        self._throttlings = 0
        if self.config.tpm:
            self._forecast.learn(call, used)
        metrics.answered(self.name, answer, self.config, time.monotonic() - began)
        return answer

    async def _traced(self, call: Call, upstream: Upstream) -> dict[str, object]:
        if not tracing.is_on():
            return await upstream.complete(call)
        attributes = {
            "keryx.gateway.route": self.name,
            "gen_ai.request.model": upstream.model,
            "server.address": upstream.url.host,
            "server.port": upstream.url.port,
        }
        with span(f"forward {self.name}", attributes, SpanKind.CLIENT) as current:
            if traceparent := tracing.traceparent_of(current):
                call.passed_on["traceparent"] = traceparent
            return await upstream.complete(call)

    async def _failed(self, error: ProviderError) -> None:
        metrics.upstream_calls.labels(self.name, error.fault).inc()
        if error.fault == "throttled":
            if not self.quota.is_held:  # calls that were in flight together are one throttling
                self._throttlings += 1
                log.info("%s", error)
            if error.retry_after is None:
                error.retry_after = min(2 ** min(self._throttlings - 1, 9), _LONGEST_GUESSED_HOLD)
            await self.quota.hold(max(error.retry_after, _SHORTEST_HOLD))
            return
        if error.fault != "refused" and not self.breaker.is_open:
            log.warning("%s", error)
        if error.fault in ("refused", "denied"):  # no wait would mend it, so callers must hear it
            self.breaker.succeeded()
        else:
            self.breaker.failed()

    def _check_breaker(self) -> None:
        if seconds := self.breaker.seconds_to_trial():
            seconds += random.uniform(0, self.config.breaker_seconds)
            message = f"The provider of {self.name!r} keeps failing. Try again in {seconds:.1f} s."
            raise ApiError(503, "circuit_open", message, retry_after=seconds)


def _may_be_forgotten(error: Exception) -> bool:
    return isinstance(error, ProviderError) and error.code == "provider_refused"

"""Which route answers a call: the one that it names, else the first of its fallbacks that can."""

import asyncio
import random
from collections.abc import Mapping, Sequence

from keryx.contracts.encoding import clip
from keryx.contracts.errors import did_you_mean
from keryx.gateway import metrics
from keryx.gateway.adapters import Adapters
from keryx.gateway.call import Call
from keryx.gateway.completions import Answer, Json
from keryx.gateway.errors import ApiError, DeferredError, HeldError, ProviderError
from keryx.gateway.route import Route

_MOST_THROTTLINGS = 3  # of one call, before its caller hears of them
_SOONEST_RETURN, _LATEST_RETURN = 30, 60  # of a call whose fallback may recover before a long hold


class Router:
    def __init__(self, routes: Mapping[str, Route], adapters: Adapters) -> None:
        self.routes = routes
        self.adapters = adapters
        self._fallbacks = {name: self._all_fallbacks(route) for name, route in routes.items()}
        for name, route in routes.items():
            metrics.start_series(name, [other.name for other in self._fallbacks[name]])
            metrics.waiting.labels(name).set_function(lambda r=route: r.quota.waiting)  # type: ignore[misc]
            metrics.breaker_open.labels(name).set_function(lambda r=route: r.breaker.is_open)  # type: ignore[misc]
            for unit, limit in (("requests", route.config.rpm), ("tokens", route.config.tpm)):
                if limit:
                    metrics.limit.labels(name, unit).set(limit)

    async def find(self, name: str) -> Route:
        if route := self.routes.get(name):
            return route
        if name not in self.adapters.pinned:  # its trial may have begun a moment ago
            await self.adapters.refresh()
        if route := self.adapters.pinned.get(name):
            return route
        name = clip(name, 200)
        message = f"There is no model {name!r}.{did_you_mean(name, self.routes)}"
        raise ApiError(
            404, "model_not_found", f"{message} Models: {', '.join(self.routes)}.", param="model"
        )

    def everything(self) -> list[Route]:
        return [*self.routes.values(), *self.adapters.pinned.values()]

    async def describe(self, routes: Sequence[Route]) -> list[Json]:
        lengths = await asyncio.gather(*(route.upstream.context_length() for route in routes))
        entries = []
        for route, length in zip(routes, lengths, strict=True):
            price = route.config.usd_per_million
            known = {"max_model_len": length, "usd_per_million": price and price.model_dump()}
            entry = {"id": route.name, "object": "model", "created": 0, "owned_by": "keryx"}
            known |= {"embedded": route.config.is_embedded}  # scoring does not trust such a judge
            if route.is_pinned and route.serving:
                entry |= {"id": route.serving.upstream.model, "parent": route.name}
            entries.append(entry | {name: value for name, value in known.items() if value})
        return entries

    async def answer(self, asked: Route, call: Call) -> Answer:
        if objection := asked.objection_to(call):
            raise objection
        others = [r for r in self._fallbacks[asked.name] if r.objection_to(call) is None]
        if not others or asked.is_pinned or not call.takes_fallback:
            return await _patiently(asked, call, _MOST_THROTTLINGS)
        answer = await _first_of([asked, *others], call)
        if answer.route != asked.name:
            metrics.fallbacks.labels(asked.name, answer.route).inc()
        return answer

    def _all_fallbacks(self, first: Route) -> list[Route]:
        """Its own, then theirs, each once."""
        chain = [first]
        for route in chain:
            for other in map(self.routes.__getitem__, route.config.fallback):
                if other not in chain:
                    chain.append(other)
        return chain[1:]


async def _first_of(chain: Sequence[Route], call: Call) -> Answer:
    failures: list[ApiError] = []
    paused: list[Route] = []
    for route in chain:
        try:
            return await route.answer(call, has_fallback=True)
        except HeldError:
            paused.append(route)
        except ApiError as error:
            fault = error.fault if isinstance(error, ProviderError) else None
            # A route's own limit is no reason to use a lesser model, nor is a bad request.
            is_final = fault == "refused" or isinstance(error, DeferredError) or error.status == 400
            if call.has_begun or (is_final and route is chain[0]):
                raise
            if fault == "throttled":
                paused.append(route)
            else:
                failures.append(error)
    for failure in failures:
        if isinstance(failure, DeferredError):
            raise failure
    if not paused:
        raise failures[0]
    try:
        return await _patiently(paused[0], call, _MOST_THROTTLINGS - 1)
    except DeferredError as error:
        if (error.retry_after or 0) <= _LATEST_RETURN:
            raise
        seconds = random.uniform(_SOONEST_RETURN, _LATEST_RETURN)
        raise DeferredError(chain[0].name, seconds, "and its fallbacks are unavailable") from None


async def _patiently(route: Route, call: Call, tries: int) -> Answer:
    """Waits out the provider's pauses, as far as the caller allows."""
    for _ in range(tries - 1):
        try:
            return await route.answer(call, has_fallback=False)
        except ProviderError as error:
            if error.fault != "throttled" or call.has_begun:
                raise
    return await route.answer(call, has_fallback=False)

"""With no gateway, a worker itself sends a model's calls to the adapter that was promoted on it."""

import asyncio
import time
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from keryx.adapters import FOLLOW_SECONDS
from keryx.adapters.host import Host
from keryx.adapters.presence import NotLoadedError, Presence
from keryx.contracts.errors import KeryxError
from keryx.models.clients import key_for
from keryx.models.server import ModelServer
from keryx.runtime import RunningStep, StepError, current_step
from keryx.store import adapters as store

# An evaluation must measure the model that it names, as that is now.
_NO_STAND_INS = {"Cache-Control": "no-store", "X-Keryx-Fallback": "none"}


class _Following:
    def __init__(self) -> None:
        self._by_model: dict[str, Presence] = {}
        self._stale_at = 0.0
        self._reading = asyncio.Lock()  # after an idle spell, what is known may be hours old

    async def of(self, step: RunningStep, model: str) -> Presence | None:
        async with self._reading:
            if time.monotonic() > self._stale_at:
                with suppress(KeryxError):  # outside a worker, there is no database
                    self._take(step, await store.live(step.rows))
                self._stale_at = time.monotonic() + FOLLOW_SECONDS
        return self._by_model.get(model)

    def _take(self, step: RunningStep, live: list[store.Adapter]) -> None:
        known = {presence.adapter: presence for presence in self._by_model.values()}
        url = (step.settings.model_url or "").rstrip("/")
        self._by_model = {}
        for adapter in live:
            presence = known.get(adapter) or Presence(
                Host(url, key_for(url, step.settings)), adapter
            )
            self._by_model[adapter.name] = presence
            if adapter.state == "promoted" and adapter.route == adapter.base:
                self._by_model[adapter.route] = presence


_followings: WeakKeyDictionary[ModelServer, _Following] = WeakKeyDictionary()


async def complete_as_promoted(
    server: ModelServer, body: dict[str, Any], headers: dict[str, str]
) -> Any:
    step = current_step()
    if step.job.is_evaluation:
        headers = headers | _NO_STAND_INS
    following = _followings.get(server) or _followings.setdefault(server, _Following())
    if presence := await following.of(step, body["model"]):
        name = presence.adapter.name
        try:
            await presence.ensure()
            if not presence.is_behind_gateway:
                answer = await presence.call(
                    lambda: server.complete(body | {"model": name}, headers), _is_missing
                )
                if isinstance(answer, dict) and isinstance(answer.get("usage"), dict):
                    answer["usage"]["route"] = name  # as the gateway says who answered
                return answer
        except NotLoadedError as error:
            if body["model"] == name or step.job.is_evaluation:
                raise StepError("model_not_found", str(error)) from None
    return await server.complete(body, headers)


def _is_missing(error: Exception) -> bool:
    return isinstance(error, StepError) and error.code == "model_not_found"

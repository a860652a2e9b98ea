"""The connection to a model server, and what its failures mean."""

import asyncio
import re
import time
from collections import defaultdict
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from keryx import clock
from keryx.contracts.encoding import clip, dumps
from keryx.models.clients import Clients, key_for, new_client
from keryx.models.exchange import LostCallError, exchange, json_in
from keryx.models.limits import Limits
from keryx.models.throttling import Throttle
from keryx.redaction import MASK, redact
from keryx.runtime import DeferSignal, StepError, over_budget
from keryx.settings import Settings

_SHORTEST_DEFERRAL, _LONGEST_DEFERRAL = 0.1, 3600.0
_LISTING_SECONDS = 60
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum context|(prompt|input) is too long|too many tokens",
    re.IGNORECASE,
)


class RefusalError(StepError):
    """The server refused the request as it was written; `body` may name the part to leave out."""

    def __init__(self, code: str, message: str, body: str, *, retryable: bool = False) -> None:
        super().__init__(code, message, retryable=retryable)
        self.body = body


class TooLongError(StepError):
    """The prompt does not fit; `body` may say what would."""

    def __init__(self, message: str, body: str) -> None:
        super().__init__("context_too_long", message)
        self.body = body


class ModelServer:
    def __init__(self, url: str, settings: Settings) -> None:
        self.address = urlsplit(url)
        self.quirks: defaultdict[str, set[str]] = defaultdict(set)  # by model; see requests.py
        self.throttles: defaultdict[str, Throttle] = defaultdict(Throttle)  # by model
        self.first_counts: dict[str, int] = {}  # of prompt tokens, by model; see truncation.py
        self.limits = Limits(self)
        limit = settings.model_concurrency
        self.slot: AbstractAsyncContextManager[None] = (
            asyncio.Semaphore(limit) if limit else nullcontext()
        )
        self._url = url
        self._timeout = settings.model_timeout
        self._brief_timeout = settings.connect_seconds
        self._key = key_for(url, settings)
        self._clients = Clients(partial(new_client, url, self._key, settings.connect_seconds))
        self._only_model: str | None = None
        self._listing: dict[str, dict[str, Any]] = {}
        self._listing_expires = 0.0

    async def only_model(self) -> str:
        if self._only_model is None:
            try:
                listing = await self._send("/models")
            except RefusalError as error:
                message = f"{error} Set KERYX_MODEL if it does not list its models."
                raise StepError(error.code, message, retryable=error.retryable) from None
            entries = _by_id(listing)  # a LoRA adapter names its base as its parent
            names = [
                n for n, e in entries.items() if str(e.get("parent")) not in entries.keys() - {n}
            ]
            if len(names) != 1:
                listed = f"lists {len(names)} models ({clip(', '.join(names), 200) or 'none'})"
                raise StepError("model_not_chosen", self.says(f"{listed}. Set KERYX_MODEL."))
            self._only_model = names[0]
        return self._only_model

    async def listed(self, model: str) -> dict[str, Any]:
        """The model's entry in the server's list; empty if it has none, or there is no list."""
        if time.monotonic() > self._listing_expires:
            try:
                self._listing = _by_id(await self._send("/models"))
            except RefusalError as error:
                if error.retryable:
                    raise
            self._listing_expires = time.monotonic() + _LISTING_SECONDS
        return self._listing.get(model, {})

    async def models(self) -> list[dict[str, Any]]:
        """Its list as it is now. A server that works answers this at once."""
        return list(_by_id(await self._send("/models", briefly=True)).values())

    async def beside(self, path: str, body: Any = None) -> Any:
        """A request to the server's own API, which lies beside `/v1`; None if it has no such."""
        try:
            return await self._send(self._url.removesuffix("/v1") + path, body)
        except RefusalError as error:
            if error.retryable:
                raise
            return None

    async def complete(self, body: dict[str, Any], headers: dict[str, str]) -> Any:
        return await self._send("/chat/completions", body, headers)

    def says(self, what: str) -> str:
        """One line about this server, without its key."""
        return " ".join(self._masked(f"The model server at {self._url} {what}").split())

    def _masked(self, text: str) -> str:
        if self._key:  # `redact` knows only the longer ones
            text = re.sub(rf"(?<![\w./:]){re.escape(self._key)}(?![\w/:])", MASK, text)
        return redact(text)

    async def _send(
        self,
        path: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
        briefly: bool = False,
    ) -> Any:
        import openai

        seconds = min(self._brief_timeout, self._timeout) if briefly else self._timeout
        try:
            async with clock.timeout(seconds), self._clients.one() as client:
                response = await exchange(client, path, body, headers)
            return json_in(response)
        except TimeoutError:
            setting = "MODEL_TIMEOUT" if seconds == self._timeout else "CONNECT_SECONDS"
            what = f"did not answer within {seconds:g} s. KERYX_{setting} sets that."
            raise StepError("model_timeout", self.says(what), retryable=True) from None
        except LostCallError as error:
            raise StepError("model_error", self.says(str(error)), retryable=True) from None
        except openai.APIConnectionError as error:
            cause = str(error.__cause__ or "").rstrip(".") or "no answer"
            what = f"cannot be reached ({cause}). Check that it runs, and KERYX_MODEL_URL."
            raise StepError("model_unreachable", self.says(what), retryable=True) from None
        except openai.APIStatusError as error:
            retry_after = error.response.headers.get("Retry-After")
            raise self._failure(error.status_code, error.body, retry_after) from None

    def _failure(self, status: int, body: Any, retry_after: str | None) -> BaseException:
        whole = body if isinstance(body, str) else dumps(body)
        reason = self.reason_in(body)
        answered = self.says(f"answered {status}{f': {reason}' if reason else ''}.")
        if status in (429, 503) and (seconds := _seconds(retry_after)) is not None:
            return DeferSignal(seconds, reason or answered)
        if status == 402 and "budget_exceeded" in whole:
            return over_budget("usd")
        if status == 402 and "price_unknown" in whole:
            return StepError("unpriced_budget", answered)
        if status in (401, 403):
            return StepError("model_unauthorized", f"{answered} Check KERYX_MODEL_KEY.")
        if status == 429:
            spent = "insufficient_quota" in whole
            return StepError("model_rate_limited", answered, retryable=not spent)
        if status == 413 or _TOO_LONG.search(whole):
            advice = (
                "Shorten the objective, lower KERYX_MODEL_MAX_TOKENS, "
                "or set KERYX_MODEL_CONTEXT to the model's."
            )
            return TooLongError(f"{answered} {advice}", whole)
        if status == 404:
            advice = "Check KERYX_MODEL, and KERYX_MODEL_URL, which usually ends in /v1."
            return RefusalError("model_not_found", f"{answered} {advice}", whole)
        if status >= 500 or status == 408:
            return RefusalError("model_error", answered, whole, retryable=True)
        return RefusalError("model_refused", answered, whole)

    def reason_in(self, body: Any) -> str:
        """The words of an error body, whichever of the usual shapes it has."""
        while isinstance(body, dict) and (
            inner := body.get("error") or body.get("message") or body.get("detail")
        ):
            body = body["message"] if isinstance(body.get("message"), str) else inner
        text = "" if not body else body if isinstance(body, str) else dumps(body)
        return clip(" ".join(self._masked(text).split()), 300).rstrip(".")


_servers: dict[tuple[asyncio.AbstractEventLoop, tuple[Any, ...]], ModelServer] = {}


def server_for(settings: Settings) -> ModelServer:
    """One per event loop and settings, so that connections and slots are shared."""
    if settings.model_url is None:
        raise StepError(
            "model_not_configured",
            "No model is configured. Set KERYX_MODEL_URL to an OpenAI-compatible base URL.",
        )
    url = settings.model_url.rstrip("/")
    limits = (settings.model_concurrency, settings.model_timeout, settings.connect_seconds)
    key = (asyncio.get_running_loop(), (url, settings.model_key, limits))
    if key not in _servers:
        for stale in [other for other in list(_servers) if other[0].is_closed()]:
            _servers.pop(stale, None)
        try:
            _servers[key] = ModelServer(url, settings)
        except ValueError as error:
            message = redact(f"KERYX_MODEL_URL is not a valid URL: {error}.")
            raise StepError("model_not_configured", message) from None
    return _servers[key]


def _by_id(listing: Any) -> dict[str, dict[str, Any]]:
    entries = listing.get("data") if isinstance(listing, dict) else listing
    entries = entries if isinstance(entries, list) else []
    return {
        str(e["id"]): e | {"id": str(e["id"])} for e in entries if isinstance(e, dict) and "id" in e
    }


def _seconds(retry_after: str | None) -> float | None:
    """Retry-After is a number of seconds or a date."""
    seconds = None
    if retry_after and re.fullmatch(r"\d+(\.\d+)?", retry_after):
        seconds = float(retry_after)
    elif retry_after:
        with suppress(ValueError, OverflowError):
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None if seconds is None else min(max(seconds, _SHORTEST_DEFERRAL), _LONGEST_DEFERRAL)

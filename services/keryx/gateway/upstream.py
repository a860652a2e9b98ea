"""One model at one provider: the only place that has its key, and that speaks to it."""

import asyncio
import copy
import re
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from keryx.adapters.host import Host
from keryx.gateway.access import is_loopback
from keryx.gateway.call import Call, encode
from keryx.gateway.completions import Assembly, Json, decode, event, is_completion, with_usage
from keryx.gateway.config import RouteConfig
from keryx.gateway.errors import ProviderError
from keryx.gateway.failures import failure_from
from keryx.outage import backoff
from keryx.redaction import MASK, redact, register_secret

_LARGEST_REPLY = 64 * 2**20
_CLOSING_SECONDS = 0.05  # from a stream's [DONE] to its end
_IDLE_SECONDS = 4  # under the 5 s after which vLLM and llama.cpp close an idle connection
_LISTING_SECONDS, _LISTING_STANDS_SECONDS, _LISTING_RETRY_SECONDS = 3, 300, 10
_CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


class Upstream:
    def __init__(
        self, route: str, config: RouteConfig, key: str, session: aiohttp.ClientSession
    ) -> None:
        self.url = base = URL(config.url)
        self.model = config.model or route
        self.host = Host(config.url, key)
        self._route = route
        self._config = config
        self._key = key
        self._session = session
        register_secret(key)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        is_direct = is_loopback(base.host or "") or proxy_bypass(base.host or "")
        self._options: dict[str, Any] = {
            "allow_redirects": False,
            "proxy": None if is_direct else getproxies().get(base.scheme),
            "timeout": aiohttp.ClientTimeout(None, connect=config.connect_seconds),
        }
        self._completions = self._at("chat/completions")
        self._takes_stream_options = True
        self._listed_context: int | None = None
        self._listing: asyncio.Task[None] | None = None
        self._listing_expires = 0.0

    def for_model(self, model: str) -> "Upstream":
        """Another model of the same provider."""
        other = copy.copy(self)
        other.model = model
        return other

    async def complete(self, call: Call) -> Json:
        """Raises ProviderError. Chunks go to `call.send` as they come, but for usage."""
        try:
            async with asyncio.timeout(self._config.timeout_seconds) as limit:
                async with await self._send(call) as response:
                    is_stream = response.content_type == "text/event-stream"
                    if response.status == 200 and is_stream:
                        body = await self._relay(response, call, limit)
                    else:
                        body = await self._whole(response)
            return with_usage(body, call)
        except aiohttp.ConnectionTimeoutError:
            what = f"cannot be reached within {self._config.connect_seconds:g} s"
            raise self._failure("provider_unreachable", what) from None
        except TimeoutError:
            what = f"was silent for its timeout_seconds, {self._config.timeout_seconds:g}"
            message = f"The provider of {self._route!r} {what}."
            raise ProviderError("timeout", 504, "provider_timeout", message) from None
        except aiohttp.ClientConnectorError as error:
            what = f"cannot be reached at {self.url.origin()} ({error.strerror})"
            raise self._failure("provider_unreachable", what) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise self._failure("provider_error", f"broke off ({type(error).__name__})") from None

    def stops_asking_for_usage(self, call: Call, refusal: ProviderError) -> bool:
        """Whether the provider refused only what the gateway added, so that a repeat may pass."""
        if call.streams and refusal.fault == "refused" and "stream_options" in str(refusal):
            self._takes_stream_options = False
            return True
        return False

    async def context_length(self) -> int | None:
        if self._config.max_model_len:
            return self._config.max_model_len
        if self._listing is None or time.monotonic() > self._listing_expires:
            self._listing_expires = time.monotonic() + _LISTING_RETRY_SECONDS
            self._listing = asyncio.create_task(self._read_listing())
        await asyncio.shield(self._listing)
        return self._listed_context

    async def _send(self, call: Call) -> aiohttp.ClientResponse:
        body: Json = call.body | {"model": self.model}
        if self._config.max_tokens and not call.max_tokens:
            body["max_tokens"] = self._config.max_tokens
        options = body.pop("stream_options", None) or {}
        if call.streams and self._takes_stream_options:
            body["stream_options"] = options | {"include_usage": True}
        headers = self._headers | call.passed_on | {"Content-Type": "application/json"}
        response = await self._session.post(
            self._completions, data=encode(body), headers=headers, **self._options
        )
        # NVIDIA's hosted models answer a slow call with 202 and an id to ask after.
        id, polls = response.headers.get("NVCF-REQID", ""), 0
        while response.status == 202 and re.fullmatch(r"[\w-]{1,100}", id, re.ASCII):
            response.release()
            await asyncio.sleep(backoff(polls, 0.1, 2))
            status = self._at(f"status/{id}")
            response = await self._session.get(status, headers=self._headers, **self._options)
            polls += 1
        return response

    async def _whole(self, response: aiohttp.ClientResponse) -> Json:
        raw = await self._read(response)
        body = decode(raw)
        if response.status == 200 and is_completion(body):
            completion: Json = body
            return completion
        said = raw[:20_000].decode(errors="replace") if body is None else body
        raise failure_from(self._route, response.status, response.headers, said, self._mask)

    async def _relay(
        self, response: aiohttp.ClientResponse, call: Call, limit: asyncio.Timeout
    ) -> Json:
        """Nothing is sent before the first content, so that until then a fallback is clean."""
        assembly, unsent, is_done = Assembly(), list[bytes](), False
        loop, patience = asyncio.get_running_loop(), self._config.timeout_seconds
        async with aclosing(self._events(response)) as batches:  # type: ignore[type-var]
            async for batch in batches:
                for data in batch:
                    if is_done := data == b"[DONE]":
                        break
                    unsent.append(self._forwarded(data, assembly))
                if call.send and assembly.has_content:
                    call.has_begun = True
                    limit.reschedule(None)  # a slow reader is not the provider's fault
                    await call.send(b"".join(unsent))
                    unsent.clear()
                if is_done:
                    break
                limit.reschedule(loop.time() + patience)
        limit.reschedule(None)
        with suppress(TimeoutError, aiohttp.ClientError):  # only then can the connection be reused
            async with asyncio.timeout(_CLOSING_SECONDS):
                await response.content.wait_eof()
        body = assembly.completion()
        if not (is_done or assembly.has_ended) or not is_completion(body):
            raise self._failure("provider_error", "ended its stream before its answer")
        return body

    def _forwarded(self, data: bytes, assembly: Assembly) -> bytes:
        chunk = decode(data)
        if isinstance(chunk, dict) and (chunk.get("error") or chunk.get("object") == "error"):
            raise failure_from(self._route, 200, {}, chunk, self._mask)
        try:
            assembly.add(chunk)
        except (TypeError, AttributeError, RecursionError):
            raise self._failure("provider_error", "streamed what is not a chunk") from None
        if not chunk.get("choices"):
            return b""
        if chunk.pop("usage", None) or b"\n" in data:
            return event(chunk)
        return b"data: %b\n\n" % data

    async def _events(self, response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
        """The data of server-sent events, as many at a time as have come."""
        rest, data = bytearray(), list[bytes]()
        async for piece in response.content.iter_any():
            self._check_size(response)
            rest += piece
            if b"\n" not in piece:
                continue
            *lines, last = bytes(rest).split(b"\n")
            rest[:] = last
            batch = []
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:].strip())
                elif data and not line.strip():
                    batch.append(b"\n".join(data))
                    data.clear()
            if batch := [each for each in batch if each]:
                yield batch
        if unended := b"\n".join(data) or bytes(rest).removeprefix(b"data:").strip():
            yield [unended]

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        pieces = []
        while piece := await response.content.readany():
            self._check_size(response)
            pieces.append(piece)
        return b"".join(pieces)

    async def _read_listing(self) -> None:
        with suppress(aiohttp.ClientError, TimeoutError, ProviderError):
            listing = self._session.get(self._at("models"), headers=self._headers, **self._options)
            async with asyncio.timeout(_LISTING_SECONDS), listing as response:
                found = decode(await self._read(response))
            entries = found.get("data") if isinstance(found, dict) else found
            for entry in entries if isinstance(entries, list) else ():
                if isinstance(entry, dict) and entry.get("id") == self.model:
                    lengths = (entry.get(name) for name in _CONTEXT_FIELDS)
                    self._listed_context = next((n for n in lengths if type(n) is int), None)
                    self._listing_expires = time.monotonic() + _LISTING_STANDS_SECONDS

    def _check_size(self, response: aiohttp.ClientResponse) -> None:
        if response.content.total_bytes > _LARGEST_REPLY:
            raise self._failure("provider_error", "sent more than 64 MB")

    def _at(self, path: str) -> URL:
        return (self.url / path).with_query(self.url.query)

    def _failure(self, code: str, what: str) -> ProviderError:
        return ProviderError("failed", 502, code, f"The provider of {self._route!r} {what}.")

    def _mask(self, text: str) -> str:
        if self._key:  # `redact` knows only the longer ones
            text = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", MASK, text)
        return redact(text)

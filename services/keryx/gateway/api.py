"""The gateway's HTTP: the OpenAI API, the probes and the metrics."""

import asyncio
import logging
import math
from collections.abc import Mapping

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from opentelemetry import trace
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from keryx import clock, tracing
from keryx.adapters import GATEWAY_HEADER
from keryx.gateway import metrics
from keryx.gateway.access import Access
from keryx.gateway.call import PRIORITIES, Call
from keryx.gateway.completions import DONE, Answer, as_events, event, usage_event
from keryx.gateway.errors import ApiError, DeferredError, ProviderError, draining, invalid
from keryx.gateway.route import Route
from keryx.gateway.routing import Router
from keryx.spans import annotate, mark_failed

log = logging.getLogger("keryx")

LARGEST_REQUEST = 32 * 2**20
_CALLER_SECONDS = 60  # to send its request, or to take a piece of a stream
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx would hold the chunks back
}


class Api:
    def __init__(self, router: Router, access: Access) -> None:
        self.is_draining = False
        self.in_flight = 0
        self._router = router
        self._access = access
        metrics.in_flight.set_function(lambda: self.in_flight)
        metrics.calls.labels(metrics.UNKNOWN_ROUTE, "refused")

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._access.check_origin(request.headers)
            # Clients differ on whether a base URL ends in /v1, or in a slash.
            path = request.path.removeprefix("/v1").strip("/")
            if path == "chat/completions":
                return await self._chat(request)
            response = await self._look_up(request, path)
        except ApiError as error:
            response = _error_response(error, request.headers)
        if self.is_draining:
            response.force_close()
        return response

    async def _look_up(self, request: web.BaseRequest, path: str) -> web.Response:
        kind, _, name = path.partition("/")
        if kind == "adapters" and name:
            return await self._adapters(request, name)
        if kind != "models" and path not in ("healthz", "readyz", "metrics"):
            message = "The gateway serves /v1/chat/completions and /v1/models."
            raise ApiError(404, "unknown_url", message)
        _require_method(request, "GET", "HEAD")
        if path == "metrics":
            headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
            return web.Response(body=generate_latest(metrics.registry), headers=headers)
        if path == "readyz" and self.is_draining:
            return web.Response(status=503, text="draining\n")
        if kind != "models":
            return web.Response(text="ok\n")
        self._access.check_key(request.headers)
        routes = [await self._router.find(name)] if name else self._router.everything()
        entries = await self._router.describe(routes)
        response = _json(entries[0] if name else {"object": "list", "data": entries})
        response.headers[GATEWAY_HEADER] = "1"
        return response

    async def _adapters(self, request: web.BaseRequest, name: str) -> web.Response:
        _require_method(request, "GET", "POST")
        self._access.check_key(request.headers)
        route = await self._router.find(name)
        return _json(await self._router.adapters.status(route, settle=request.method == "POST"))

    async def _chat(self, request: web.BaseRequest) -> web.StreamResponse:
        name, outcome, stream = metrics.UNKNOWN_ROUTE, "abandoned", None
        self.in_flight += 1
        try:
            _require_method(request, "POST")
            self._access.check_key(request.headers)
            call = Call(await _body_of(request), request.headers)
            route = await self._router.find(call.model)
            name = route.name
            if self.is_draining:
                raise draining()
            if call.streams:
                stream = _Stream(request, call)
            answering = self._traced if tracing.is_on() else self._router.answer
            answer = await answering(route, call)
            response = await stream.finish(answer) if stream else _json(answer.body)
            outcome = answer.cache or "answered"
            return response
        except Exception as error:
            failure = error if isinstance(error, ApiError) else _unexpected()
            outcome = _outcome_of(failure)
            if stream and stream.response.prepared:
                return await stream.fail(failure)
            raise failure from None
        finally:
            self.in_flight -= 1
            metrics.calls.labels(name, outcome).inc()

    async def _traced(self, route: Route, call: Call) -> Answer:
        parent = call.passed_on.get("traceparent", "")
        own = tracing.start_transition(f"gateway {route.name}", parent, kind=trace.SpanKind.SERVER)
        with trace.use_span(own, True, record_exception=False, set_status_on_exception=False):
            annotate(own, {"keryx.priority": PRIORITIES[call.lane]})
            try:
                answer = await self._router.answer(route, call)
            except ApiError as error:
                mark_failed(own, error.code, str(error))
                raise
            cost = answer.body["usage"].get("cost")
            facts = {"route": answer.route, "cache": answer.cache, "usd": cost}
            annotate(own, {f"keryx.gateway.{name}": value for name, value in facts.items()})
            return answer


class _Stream:
    def __init__(self, request: web.BaseRequest, call: Call) -> None:
        self.response = web.StreamResponse(headers=_STREAM_HEADERS)
        self._request = request
        self._wants_usage = call.wants_usage
        call.send = self._send

    async def finish(self, answer: Answer) -> web.StreamResponse:
        events = [] if self.response.prepared else list(as_events(answer.body))
        if self._wants_usage:
            events.append(usage_event(answer.body))
        await self._send(b"".join([*events, DONE]))
        return self.response

    async def fail(self, error: ApiError) -> web.StreamResponse:
        await self._send(event(error.body()))
        return self.response

    async def _send(self, events: bytes) -> None:
        try:
            if not self.response.prepared:
                await self.response.prepare(self._request)
            async with asyncio.timeout(_CALLER_SECONDS):
                await self.response.write(events)
        except OSError:  # the caller has gone, or reads nothing, which is no provider's failure
            if self._request.transport:
                self._request.transport.abort()
            raise asyncio.CancelledError from None


async def _body_of(request: web.BaseRequest) -> bytes:
    content, pieces = request.content, list[bytes]()
    try:
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # or aiohttp takes the response to have begun
        if content.is_eof() and content.total_bytes <= LARGEST_REQUEST:  # the usual case
            return content.read_nowait()
        async with clock.timeout(_CALLER_SECONDS):
            while max(request.content_length or 0, content.total_bytes) <= LARGEST_REQUEST:
                if not (piece := await content.readany()):
                    return b"".join(pieces)
                pieces.append(piece)
    except TimeoutError:
        raise ApiError(408, "request_timeout", "The request did not arrive in 60 s.") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise invalid(None, "The body is not encoded as its headers say.") from None
    raise ApiError(413, "request_too_large", "The request is larger than 32 MB.")


def _require_method(request: web.BaseRequest, *methods: str) -> None:
    if request.method not in methods:
        raise ApiError(405, "method_not_allowed", f"Use {methods[0]} here.")


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(content), content_type="application/json")


def _error_response(error: ApiError, headers: Mapping[str, str]) -> web.Response:
    response = _json(error.body(), error.status)
    if (seconds := error.retry_after) is not None:
        # HTTP has only whole seconds, and some clients refuse any other.
        exact = f"{math.ceil(seconds * 1000) / 1000:.3f}"
        is_ours = "X-Keryx-Max-Wait" in headers
        response.headers["Retry-After"] = exact if is_ours else str(math.ceil(seconds))
    if isinstance(error, ProviderError) and error.fault == "denied":
        response.headers["X-Should-Retry"] = "false"  # the openai client reads this
    return response


def _outcome_of(error: ApiError) -> str:
    if isinstance(error, DeferredError) or error.code == "gateway_stopping":
        return "deferred"
    return "failed" if error.status >= 500 or error.status == 429 else "refused"


def _unexpected() -> ApiError:
    log.exception("A call failed inside the gateway")
    return ApiError(500, "internal_error", "The gateway failed. Its log says why.")

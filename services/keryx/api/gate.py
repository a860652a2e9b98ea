"""What stands before every route: access, limits, one shape of error, and the browser's orders."""

import asyncio
import codecs
import time
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keryx.api import metrics
from keryx.api.access import Access
from keryx.api.errors import HttpError, reply_to
from keryx.contracts.parsing import read_json
from keryx.settings import Settings

_REPLY_SECONDS = 30
_HEADERS = {
    # Trusted Types make the browser refuse innerHTML and its kin outright.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Gate:
    def __init__(self, app: ASGIApp, access: Access, settings: Settings) -> None:
        self._app = app
        self._access = access
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes match the path as it was sent, so that an id may hold an escaped slash.
        scope["path"] = scope["raw_path"].decode("latin-1")
        began, is_begun = time.monotonic(), False
        deadline = asyncio.timeout(_REPLY_SECONDS)

        async def sending(message: Message) -> None:
            nonlocal is_begun
            if message["type"] == "http.response.start":
                is_begun = True
                with suppress(RuntimeError):  # it is over already if this is an error's reply
                    deadline.reschedule(None)
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                route = getattr(scope.get("route"), "name", "none")
                metrics.requests.labels(route, message["status"]).inc()
                metrics.reply_time.labels(route).observe(time.monotonic() - began)
            await send(message)

        try:
            async with deadline:
                await self._app(scope, await self._admit(Request(scope, receive)), sending)
        except ClientDisconnect:
            pass
        except Exception as error:
            if is_begun:
                raise
            late = HttpError(503, "timeout", f"No answer was ready within {_REPLY_SECONDS} s.")
            await reply_to(late if deadline.expired() else error)(scope, receive, sending)

    async def _admit(self, request: Request) -> Receive:
        """Returns what the route is to read the request's body from."""
        self._access.check(request.headers, is_data=_is_data(request.scope["path"]))
        if request.method != "POST":
            return request.receive
        body = await self._read_body(request)
        unread = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        return receive

    async def _read_body(self, request: Request) -> bytes:
        most, body = self._settings.max_job_bytes, bytearray()
        declared = int(request.headers.get("content-length", 0))
        parts = request.stream()
        while max(declared, len(body)) <= most and (part := await anext(parts, None)) is not None:
            body += part
        if max(declared, len(body)) > most:
            message = f"The body is too large: KERYX_MAX_JOB_BYTES is {most:,}."
            raise HttpError(413, "too_large", message)
        kind = request.headers.get("content-type", "" if body else "application/json")
        if kind.partition(";")[0].strip().lower() != "application/json":  # as no form can send
            raise HttpError(415, "not_json", "Send JSON, with `Content-Type: application/json`.")
        if body:
            read_json(bytes(body), max_bytes=most, max_nesting=self._settings.max_nesting)
        return bytes(body).removeprefix(codecs.BOM_UTF8)


def _is_data(path: str) -> bool:
    is_open = path in ("/", "/healthz", "/readyz", "/metrics", "/v1/openapi.json")
    return not (is_open or path.startswith("/console/"))

"""The embedded model's address. It reads which model a request names, and starts its llama.cpp.

Replies are relayed unread, so they stream, and a caller that hangs up stops its generation. A
connection carries one request, as the next may be for another model.
"""

import asyncio
import hmac
import json
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any

import h11

from keryx.contracts.errors import KeryxError, NotFoundError, UsageError
from keryx.embedded.model.adapters import Adapters
from keryx.embedded.model.on_demand import StillPreparingError

_CHUNK = 65536
_REQUEST_SECONDS = 30
_LONGEST_BODY = 100 * 2**20  # llama.cpp's own limit
_NOT_PASSED_ON = (b"connection", b"content-length", b"expect", b"transfer-encoding")
_LOAD, _UNLOAD = b"/v1/load_lora_adapter", b"/v1/unload_lora_adapter"


class _Caller:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self._parser = h11.Connection(h11.SERVER)

    async def head(self) -> h11.Request:
        if not isinstance(event := await self._next_event(), h11.Request):
            raise ConnectionResetError
        return event

    async def body(self) -> bytes | None:
        """None if it is too long."""
        if self._parser.they_are_waiting_for_100_continue:
            self.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > _LONGEST_BODY:
                return None
        return bytes(body)

    async def _next_event(self) -> object:
        async with asyncio.timeout(_REQUEST_SECONDS):
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                self._parser.receive_data(await self.reader.read(_CHUNK))
        return event


class FrontDoor:
    def __init__(self, models: Adapters) -> None:
        self._models = models

    async def open(self) -> str:
        """Listens for as long as the event loop runs, and returns the base URL."""
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, h11.ProtocolError):
            if reply := await self._route(_Caller(reader, writer)):
                writer.write(reply)
                writer.write_eof()
                # Closing on an unread body would reset the connection, and lose the reply.
                async with asyncio.timeout(_REQUEST_SECONDS):
                    while await reader.read(_CHUNK):
                        pass

    async def _route(self, caller: _Caller) -> bytes | None:
        """The door's own reply, or None once llama.cpp has had the connection."""
        request = await caller.head()
        offered = dict(request.headers).get(b"authorization", b"")
        if not hmac.compare_digest(offered, f"Bearer {self._models.base.key}".encode()):
            return _error(401, "invalid_api_key", "The key is not this stack's KERYX_MODEL_KEY.")
        if (request.method, request.target) == (b"GET", b"/v1/models"):  # Worth no download.
            return _json(200, {"object": "list", "data": self._models.listing()})
        if (body := await caller.body()) is None:
            return _error(413, "too_large", f"The request is over {_LONGEST_BODY:,} bytes.")
        fields = _fields(body)
        try:
            if request.method == b"POST" and request.target in (_LOAD, _UNLOAD):
                return await self._change_adapters(request.target, fields)
            async with self._models.port_for(_text(fields, "model")) as port:
                from_model, to_model = await asyncio.open_connection("127.0.0.1", port)
                to_model.write(_as_last_request(request, body))
                await asyncio.gather(
                    _relay(caller.reader, to_model), _relay(from_model, caller.writer)
                )
        except StillPreparingError as error:
            return _error(503, "model_loading", str(error), ("Retry-After", "2"))
        except NotFoundError as error:
            return _error(404, "model_not_found", str(error))
        except KeryxError as error:
            return _error(424, "model_unavailable", str(error))
        return None

    async def _change_adapters(self, target: bytes, fields: dict[str, Any]) -> bytes:
        """vLLM's two routes, with its statuses and its words for success."""
        name, path = _text(fields, "lora_name"), _text(fields, "lora_path")
        try:
            if not name or (target == _LOAD and not path):
                needed = "'lora_name' and 'lora_path'" if target == _LOAD else "'lora_name'"
                raise UsageError(f"The body must be a JSON object with {needed}.")
            if target == _LOAD:
                await self._models.load(name, path, in_place=fields.get("load_inplace") is True)
            else:
                await self._models.unload(name)
        except UsageError as error:
            return _error(400, "invalid_adapter", str(error))
        done = "added" if target == _LOAD else "removed"
        return _reply(200, "text/plain", f"Success: LoRA adapter '{name}' {done} successfully.")


def _fields(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):  # llama.cpp will say what is wrong with it.
        if isinstance(fields := json.loads(body), dict):
            return fields
    return {}


def _text(fields: dict[str, Any], name: str) -> str:
    return value if isinstance(value := fields.get(name), str) else ""


def _as_last_request(request: h11.Request, body: bytes) -> bytes:
    """llama.cpp then tells the caller too that the connection ends with its reply."""
    headers = {name: value for name, value in request.headers if name not in _NOT_PASSED_ON}
    headers |= {
        b"host": b"127.0.0.1",
        b"connection": b"close",
        b"content-length": b"%d" % len(body),
    }
    head = h11.Request(method=request.method, target=request.target, headers=list(headers.items()))
    return h11.Connection(h11.CLIENT).send(head) + body


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()


def _error(status: int, code: str, message: str, *headers: tuple[str, str]) -> bytes:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": kind, "param": None, "code": code}
    return _json(status, {"error": error}, *headers)


def _json(status: int, content: dict[str, Any], *headers: tuple[str, str]) -> bytes:
    return _reply(status, "application/json", json.dumps(content), *headers)


def _reply(status: int, kind: str, text: str, *headers: tuple[str, str]) -> bytes:
    body = text.encode()
    response = h11.Response(
        status_code=status,
        reason=HTTPStatus(status).phrase,
        headers=[
            ("Content-Type", kind),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
            *headers,
        ],
    )
    return h11.Connection(h11.SERVER).send(response) + body

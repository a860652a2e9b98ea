"""The embedded model's address. It starts llama.cpp for the first request, then only relays.

Bytes are relayed unread, so replies stream, and a caller that hangs up stops its generation.
"""

import asyncio
import hmac
import json
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any

import h11

from keryx.contracts.errors import KeryxError
from keryx.embedded.model.on_demand import ModelOnDemand, StillPreparingError

_CHUNK = 65536
_REQUEST_SECONDS = 30


class FrontDoor:
    def __init__(self, model: ModelOnDemand) -> None:
        self._model = model

    async def open(self) -> str:
        """Listens for as long as the event loop runs, and returns the base URL."""
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, h11.ProtocolError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                request, received = await _read_head(reader)
            reply = await self._route(request, received, reader, writer)
            if reply:
                writer.write(reply)
                writer.write_eof()
                # Closing on an unread body would reset the connection, and lose the reply.
                async with asyncio.timeout(_REQUEST_SECONDS):
                    while await reader.read(_CHUNK):
                        pass

    async def _route(
        self,
        request: h11.Request,
        received: bytes,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> bytes | None:
        """The door's own reply, or None once llama.cpp has had the connection."""
        offered = dict(request.headers).get(b"authorization", b"")
        if not hmac.compare_digest(offered, f"Bearer {self._model.key}".encode()):
            return _error(401, "invalid_api_key", "The key is not this stack's KERYX_MODEL_KEY.")
        if (request.method, request.target) == (b"GET", b"/v1/models"):  # Worth no download.
            model = {"id": self._model.source.name, "object": "model", "created": 0}
            return _reply(200, {"object": "list", "data": [model | {"owned_by": "keryx"}]})
        try:
            port = await self._model.port()
            from_model, to_model = await asyncio.open_connection("127.0.0.1", port)
        except StillPreparingError as error:
            return _error(503, "model_loading", str(error), ("Retry-After", "2"))
        except KeryxError as error:
            return _error(424, "model_unavailable", str(error))
        to_model.write(received)
        await asyncio.gather(_relay(reader, to_model), _relay(from_model, writer))
        return None


async def _read_head(reader: asyncio.StreamReader) -> tuple[h11.Request, bytes]:
    parser = h11.Connection(h11.SERVER)
    received = b""
    while (event := parser.next_event()) is h11.NEED_DATA:
        chunk = await reader.read(_CHUNK)
        parser.receive_data(chunk)
        received += chunk
    if not isinstance(event, h11.Request):
        raise ConnectionResetError
    return event, received


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()


def _error(status: int, code: str, message: str, *headers: tuple[str, str]) -> bytes:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": kind, "param": None, "code": code}
    return _reply(status, {"error": error}, *headers)


def _reply(status: int, content: dict[str, Any], *headers: tuple[str, str]) -> bytes:
    body = json.dumps(content).encode()
    response = h11.Response(
        status_code=status,
        reason=HTTPStatus(status).phrase,
        headers=[
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
            *headers,
        ],
    )
    return h11.Connection(h11.SERVER).send(response) + body

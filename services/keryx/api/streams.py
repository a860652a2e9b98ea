"""A job's events and chunks, as server-sent events."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from keryx.api.backend import Backend, JobId, Served
from keryx.api.errors import ErrorReply, HttpError, describe
from keryx.contracts.encoding import dumps
from keryx.contracts.errors import KeryxError, RefusedError
from keryx.redaction import redact
from keryx.store import reading
from keryx.store.jobs import NoSuchJobError

router = APIRouter(tags=["jobs"])

MOST_STREAMS = 500
_QUICKEST_POLL, _SLOWEST_POLL = 0.05, 1.0
_KEEP_ALIVE_SECONDS = 10
_LastId = Annotated[str | None, Header(pattern=r"^([0-9]{1,18}(\.[0-9]{1,9})?)?$")]
_Follow = Annotated[bool, Query(description="False ends it with what there is so far.")]
_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "Messages with ids, then an `end` event with the job's `status`.",
        "content": {"text/event-stream": {}},
    },
    204: {"description": "Nothing came after Last-Event-ID, and the job has ended or waits."},
}

Reader = Callable[[], Awaitable[list[str]]]  # each call gives the next frames


@router.get("/jobs/{id}/events", response_class=Response, responses=_REPLIES)
async def follow_events(
    served: Served, id: JobId, last_event_id: _LastId = None, follow: _Follow = True
) -> Response:
    """The job's flight record, until it ends or waits for a person."""
    row, _, line = (last_event_id or "0").partition(".")
    seen = (int(row), int(line or 0))
    after = seen[0] - 1  # the reader may have had only a part of that attempt

    async def read() -> list[str]:
        nonlocal after
        rows = await served.database.rows("read_events", job=id, after=after, most=200)
        after = rows[-1][0] if rows else after
        return [
            f"id: {row}.{place}\ndata: {redact(text)}\n\n"
            for row, lines in rows
            for place, text in enumerate(lines.split("\n"))
            if (row, place) > seen
        ]

    return await _open(served, id, read, follow, is_resumed=bool(last_event_id))


@router.get("/jobs/{id}/stream", response_class=Response, responses=_REPLIES)
async def follow_stream(
    served: Served, id: JobId, last_event_id: _LastId = None, follow: _Follow = True
) -> Response:
    """The chunks of a job that was sent with `"stream": true`, until it ends or waits."""
    if await reading.streams(served.database, id) is False:
        raise RefusedError(f'Job {id} was not sent with "stream": true.')
    after = int((last_event_id or "0").partition(".")[0])

    async def read() -> list[str]:
        nonlocal after
        chunks = await reading.chunks(served.database, id, after)
        after = chunks[-1].position if chunks else after
        return [f"id: {chunk.position}\ndata: {redact(dumps(chunk))}\n\n" for chunk in chunks]

    return await _open(served, id, read, follow, is_resumed=bool(last_event_id))


async def _open(
    served: Backend, id: str, read: Reader, follow: bool, *, is_resumed: bool
) -> Response:
    """Whatever can be refused is, before the reply begins."""
    if served.open_streams >= MOST_STREAMS:
        raise HttpError(429, "too_many_streams", f"{MOST_STREAMS} streams are open. Try later.")
    status, frames = await _status(served, id), await read()
    if is_resumed and not frames and _is_at_rest(status):
        return Response(status_code=204)  # or an EventSource would come back for ever
    return _Stream(served, id, read, frames, follow)


async def _status(served: Backend, id: str) -> str:
    found: list[str] = await served.database.column("read_status", job=id)
    if not found:
        raise NoSuchJobError(id)
    return found[0]


def _is_at_rest(status: str) -> bool:
    return status not in ("queued", "running")


class _Stream(Response):
    """It looks for a disconnect between queries, as cancelling one would cost a connection."""

    media_type = "text/event-stream"

    def __init__(self, served: Backend, id: str, read: Reader, first: list[str], follow: bool):
        self._served, self._id, self._read, self._follow = served, id, read, follow
        self._first = ["retry: 1000\n\n", *first]
        self.background = None
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(frames: list[str]) -> None:
            body = "".join(frames).encode()
            await send({"type": "http.response.body", "body": body, "more_body": True})

        gone = asyncio.create_task(_disconnect(receive))
        self._served.open_streams += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await write(self._first)
            try:
                await self._relay(write, gone)
            except KeryxError as error:
                said = dumps(ErrorReply(error=describe(error)[1]))
                await write([f"event: failure\ndata: {said}\n\n"])
            await send({"type": "http.response.body"})
        finally:
            self._served.open_streams -= 1
            gone.cancel()

    async def _relay(
        self, write: Callable[[list[str]], Awaitable[None]], gone: "asyncio.Task[None]"
    ) -> None:
        last_news = last_write = time.monotonic()
        while not gone.done() and not self._served.stopping.is_set():
            status = await _status(self._served, self._id)  # first, so that no last event is missed
            frames, now = await self._read(), time.monotonic()
            if frames:
                await write(frames)
                last_news = last_write = now
            elif _is_at_rest(status) or not self._follow:
                await write([f"event: end\ndata: {dumps({'status': status})}\n\n"])
                return
            else:
                if now - last_write > _KEEP_ALIVE_SECONDS:
                    await write([": keep-alive\n\n"])
                    last_write = now
                pause = min(_SLOWEST_POLL, _QUICKEST_POLL + (now - last_news) / 20)
                await asyncio.wait([gone], timeout=pause)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass

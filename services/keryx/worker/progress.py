"""What an attempt stores before it ends: its subgraphs' notes, and the chunks that it streams."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import count
from typing import Any, get_args

from keryx.contracts.encoding import dumps
from keryx.contracts.messages import Job, StreamMode
from keryx.graph.streaming import Stream
from keryx.redaction import redact
from keryx.runtime import StepError
from keryx.settings import Settings
from keryx.store.errands import Errands
from keryx.store.steps import Claim, StepStore

_CHUNK_SECONDS = 0.02  # tokens come faster than is worth a statement each


class StepNotebook:
    def __init__(
        self,
        claim: Claim,
        worker: str,
        earlier: dict[int, bytes],
        errands: Errands,
        most_bytes: int,
    ) -> None:
        self.worker = worker
        self.earlier: Sequence[bytes] = list(earlier.values())
        self._claim = claim
        self._errands = errands
        self._most_bytes = most_bytes
        self._numbers = count(max(earlier, default=0) + 1)
        self._last: Future[None] | None = None

    def add(self, note: bytes) -> Future[None]:
        self._last = self._errands.start(self._store(next(self._numbers), note, self._last))
        return self._last

    async def _store(self, n: int, note: bytes, before: Future[None] | None) -> None:
        if before:  # a note is of no use without the earlier ones, so it shares their failure
            await asyncio.wrap_future(before)
        if len(note) > self._most_bytes:
            raise StepError(
                "output_too_large",
                f"A subgraph in node {self._claim.node!r} wrote more than KERYX_MAX_OUTPUT_BYTES.",
            )
        database = self._errands.database
        if not await database.value("add_note", **self._claim.fence, n=n, body=note):
            raise StepError("step_lost", "The step was cancelled, or is now another worker's.")


class ChunkWriter:
    def __init__(self, claim: Claim, job: Job, store: StepStore, settings: Settings) -> None:
        modes = job.stream if isinstance(job.stream, list) else get_args(StreamMode)
        self.stream = Stream(modes, self._emit)
        self._claim = claim
        self._store = store
        self._most_bytes = settings.max_output_bytes
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._lines: list[str] = []
        self._bytes = 0
        self._turn = asyncio.Lock()
        self._sender: asyncio.Task[None] | None = None
        if claim.streamed:
            self._emit("reset", [], None)

    async def flush(self) -> None:
        async with self._turn:
            with self._lock:
                lines, self._lines, self._bytes = self._lines, [], 0
            if lines:
                await self._store.add_chunks(self._claim, lines)

    def _emit(self, mode: str, namespace: list[str], data: Any) -> None:
        about = {"step": self._claim.seq, "node": self._claim.node, "mode": mode}
        line = redact(dumps(about | {"namespace": namespace, "data": data}))
        with self._lock:
            if self._bytes + len(line) > 2 * self._most_bytes:  # JSON is larger than state
                message = f"Node {self._claim.node!r} streams more than can be stored."
                raise StepError("output_too_large", message)
            if not self._lines:
                self._loop.call_soon_threadsafe(self._send_soon)
            self._lines.append(line)
            self._bytes += len(line)

    def _send_soon(self) -> None:
        async def send() -> None:
            await asyncio.sleep(_CHUNK_SECONDS)
            await self.flush()

        self._sender = asyncio.create_task(send())

"""Many callers, one statement: each batch takes whatever is waiting, and never lingers."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from keryx.contracts.errors import UnreachableError

Item = TypeVar("Item")
Reply = TypeVar("Reply")

_MOST_ITEMS = 256
_MOST_BYTES = 8 * 2**20


class Batcher(Generic[Item, Reply]):
    """`send` returns one reply for each item. An item that makes it raise fails alone."""

    def __init__(self, send: Callable[[Sequence[Item]], Awaitable[Sequence[Reply]]]) -> None:
        self._send = send
        self._waiting: deque[tuple[Item, int, asyncio.Future[Reply]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    def __call__(self, item: Item, size: int = 0) -> asyncio.Future[Reply]:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, size, reply))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return reply

    async def _send_all(self) -> None:
        while self._waiting:
            batch: list[tuple[Item, asyncio.Future[Reply]]] = []
            total = 0
            while self._waiting and len(batch) < _MOST_ITEMS and total < _MOST_BYTES:
                item, size, reply = self._waiting.popleft()
                batch.append((item, reply))
                total += size
            await self._send_batch(batch)

    async def _send_batch(self, batch: list[tuple[Item, asyncio.Future[Reply]]]) -> None:
        try:
            replies = await self._send([item for item, _ in batch])
        except Exception as error:
            # Halving finds a bad row; a server that is down would only be asked again and again.
            if len(batch) > 1 and not isinstance(error, UnreachableError):
                await self._send_batch(batch[: len(batch) // 2])
                await self._send_batch(batch[len(batch) // 2 :])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), reply in zip(batch, replies, strict=True):
                if not future.done():
                    future.set_result(reply)

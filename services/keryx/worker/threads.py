"""The threads that run sync nodes and tools. A thread cannot be stopped, so an attempt must
know whether it has one going."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

Returned = TypeVar("Returned")

calls_in_threads: ContextVar[list[Future[Any]] | None] = ContextVar("keryx_calls", default=None)


class WatchedThreads(ThreadPoolExecutor):
    def __init__(self) -> None:
        # Slots bound the steps. A low bound here would let abandoned calls starve new ones.
        super().__init__(max_workers=10_000, thread_name_prefix="keryx-step")

    def submit(self, fn: Callable[..., Returned], /, *args: Any, **kwargs: Any) -> Future[Returned]:
        future = super().submit(fn, *args, **kwargs)
        if (calls := calls_in_threads.get()) is not None:
            calls[:] = [call for call in calls if not call.done()]
            calls.append(future)
        return future

"""The store that a replay sees: today's items, and its own writes only until its step ends."""

from collections.abc import Callable, Iterable
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, Result
from langgraph.store.memory import InMemoryStore

Value = dict[str, Any]


class ScratchStore(BaseStore):
    def __init__(self, shared: BaseStore, may_write: Callable[[], bool]) -> None:
        self._shared, self._may_write = shared, may_write
        self._own = InMemoryStore()
        self._written: set[tuple[tuple[str, ...], str]] = set()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [self._store_for(op).batch([op])[0] for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [(await self._store_for(op).abatch([op]))[0] for op in ops]

    def setdefault(self, namespace: tuple[str, ...], key: str, value: Value) -> Value:
        if item := self.get(namespace, key):
            return item.value
        self.put(namespace, key, value)
        return value

    async def asetdefault(self, namespace: tuple[str, ...], key: str, value: Value) -> Value:
        if item := await self.aget(namespace, key):
            return item.value
        self.put(namespace, key, value)
        return value

    def _store_for(self, op: Op) -> BaseStore:
        if isinstance(op, PutOp) and not self._may_write():
            self._written.add((op.namespace, op.key))
        is_own = isinstance(op, PutOp | GetOp) and (op.namespace, op.key) in self._written
        return self._own if is_own else self._shared

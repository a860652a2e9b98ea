"""The checkpointer of the subgraphs inside one step. It keeps them in memory, and notes each change
durably, so that the step's next attempt goes on from where this one stopped.

A checkpoint is noted only with the first thing that happens after it. An attempt that dies sooner
makes it again from the writes before it, and so cannot slip past a static interrupt.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import (
    CONFIG_KEY_TASK_ID,
    ERROR,
    INTERRUPT,
    NS_END,
    NS_SEP,
    RESUME,
)
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt, is_invalid_resume
from langgraph.types import Interrupt

from keryx.graph.codec import Tail, decode, encode
from keryx.graph.questions import Questions
from keryx.graph.writes import encode_naming
from keryx.runtime import WaitSignal

Writes = Sequence[tuple[str, Any]]


class Notebook(Protocol):
    worker: str
    earlier: Sequence[bytes]

    def add(self, note: bytes) -> Future[None]:
        """From any thread. Done once this and all earlier notes are durable."""


class _Call(NamedTuple):
    number: int  # among its task's
    worker: str


class _Codec:
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return "keryx", encode(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return decode(data[1])


class Journal(InMemorySaver):
    serde = _Codec()

    def __init__(
        self, node: str, notebook: Notebook, questions: Questions, guards: Collection[int]
    ) -> None:
        # InMemorySaver's own __init__ inspects the codec, which takes as long as a small node.
        self.storage = defaultdict(lambda: defaultdict(dict))
        self.writes = defaultdict(dict)
        self.blobs, self.transcripts, self.transcript_entries = {}, {}, {}
        self.guards = guards
        self.has_failed_call = False
        self._node = node
        self._notebook = notebook
        self._questions = questions
        self._lock = threading.RLock()
        self._unsent: list[tuple[str, bytes]] = []  # by namespace
        self._last_note: Future[None] | None = None
        self._lists: dict[str, tuple[int, bytes, Any]] = {}  # length, contents and blob's key
        self._calls_begun: defaultdict[str, int] = defaultdict(int)
        self._open_calls: dict[str, _Call] = {}
        self._pauses = 0
        for note in notebook.earlier:
            for entry in decode(note):
                self._replay(*decode(entry, lambda key, _: decode(self._lists[key][1])))

    @property
    def has_made_calls(self) -> bool:
        return bool(self._calls_begun)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._lock:
            found = super().get_tuple(config)
        if found and found.pending_writes is not None:
            found.pending_writes.extend(self._questions.as_pending_writes())
        return found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        place = _place(config)
        with self._lock:
            values = {
                key: self._shortened(f"{place['checkpoint_ns']}/{key}", value)
                for key, value in checkpoint["channel_values"].items()
                if key in new_versions or type(value).__name__.startswith("_Transcript")
            }
            entry = ["checkpoint", place, {**checkpoint, "channel_values": values}]
            body = self._encoded([*entry, metadata, new_versions], list(values.items()))
            self._unsent.append((place["checkpoint_ns"], body))
            saved = self._keep_checkpoint(place, checkpoint, metadata, new_versions)
        if self._last_note and not _is_on_a_loop():
            self._last_note.result()
        return saved

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = self.put(config, checkpoint, metadata, new_versions)
        if self._last_note:  # the next nodes start only once these are known to have finished
            await asyncio.shield(asyncio.wrap_future(self._last_note))
        return saved

    def put_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        self._note_writes(config, writes, task_id, task_path).result()

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.wrap_future(self._note_writes(config, writes, task_id, task_path))

    def settled_call(self, config: RunnableConfig) -> dict[str, Any] | None:
        """A person's word that the task's unfinished call was done. Asks for it if need be."""
        task, ns = (
            config["configurable"][CONFIG_KEY_TASK_ID],
            config["configurable"]["checkpoint_ns"],
        )
        if (call := self._open_calls.get(task)) is None:
            return None
        key = f"{task}#{call.number}"
        answer = self._questions.answer_to(key) or {}
        if answer.get("action") == "done":
            return answer
        if answer.get("action") == "retry":
            return None
        path = "/".join(part.partition(NS_END)[0] for part in ns.split(NS_SEP) if NS_END in part)
        wait = WaitSignal("outcome_unknown", {"node": path}, key, call.worker)
        raise GraphInterrupt((Interrupt(wait, key),))  # unlike the signal, lets siblings finish

    def begin_call(self, config: RunnableConfig) -> Future[None]:
        task = config["configurable"][CONFIG_KEY_TASK_ID]
        return self._note(config, ["begin", task, self._notebook.worker])

    def end_call(self, config: RunnableConfig, error: Exception) -> Future[None]:
        """It raised, so its outcome is known."""
        if not isinstance(error, GraphInterrupt):
            self.has_failed_call = True
        return self._note(config, ["end", config["configurable"][CONFIG_KEY_TASK_ID]])

    async def pause(self) -> None:
        """A subgraph has stopped at a static interrupt."""
        await asyncio.wrap_future(self._note(None, ["pause"]))

    def hold_if_paused(self) -> None:
        key = f"pause {self._pauses}"
        if self._pauses and not self._questions.is_answered(key):
            raise WaitSignal("interrupt", {"inside": self._node}, key)

    def _note_writes(
        self, config: RunnableConfig, writes: Writes, task: str, path: str
    ) -> Future[None]:
        control = {key: value for key, value in writes if key in (INTERRUPT, ERROR)}
        if INTERRUPT in control:
            self._questions.note_asked(task, path, control[INTERRUPT])
        elif is_invalid_resume(control.get(ERROR)):  # type: ignore[arg-type]
            self._questions.note_refused(task)
        if control:  # what it asked is asked again, but the way there must be kept
            return self._note(config, None)
        kept = [list(write) for write in writes if write[0] != RESUME]
        return self._note(config, ["writes", _place(config), kept, task, path], writes)

    def _note(
        self, config: RunnableConfig | None, entry: list[Any] | None, named: Writes = ()
    ) -> Future[None]:
        """Sends the entry, after the checkpoints of its graph and of those around it."""
        ns = config["configurable"]["checkpoint_ns"] if config else None
        own = [self._encoded(entry, named)] if entry else []
        with self._lock:
            due = [body for at, body in self._unsent if ns is None or ns.startswith(at)]
            self._unsent = [u for u in self._unsent if ns is not None and not ns.startswith(u[0])]
            if entry:
                self._replay(*entry)
            self._last_note = self._notebook.add(encode(due + own))
            return self._last_note

    def _replay(self, kind: str, *fields: Any) -> None:
        match kind:
            case "checkpoint":
                self._keep_checkpoint(*fields)
            case "writes":
                super().put_writes({"configurable": fields[0]}, *fields[1:])
            case "begin":
                self._calls_begun[fields[0]] += 1
                self._open_calls[fields[0]] = _Call(self._calls_begun[fields[0]], fields[1])
            case "end":
                del self._open_calls[fields[0]]
            case "pause":
                self._pauses += 1

    def _keep_checkpoint(
        self, place: dict[str, Any], checkpoint: Any, metadata: Any, new_versions: ChannelVersions
    ) -> RunnableConfig:
        saved = super().put({"configurable": place}, checkpoint, metadata, new_versions)
        ns = place["checkpoint_ns"]
        for key, version in new_versions.items():
            if type(value := checkpoint["channel_values"].get(key)) is list:
                blob = (place["thread_id"], ns, key, version)
                if before := self._lists.get(f"{ns}/{key}"):
                    self.blobs.pop(before[2], None)  # nothing goes back in time
                self._lists[f"{ns}/{key}"] = (len(value), self.blobs[blob][1], blob)
        return saved

    def _shortened(self, key: str, value: Any) -> Any:
        if type(value) is list and key in self._lists:
            kept, contents, _ = self._lists[key]
            if self._encoded(value[:kept], [(key.rpartition("/")[2], value)]) == contents:
                return Tail(key, kept, value[kept:])
        return value

    def _encoded(self, entry: Any, named: Writes) -> bytes:
        return encode_naming(entry, named, f"A subgraph in node {self._node!r}")


def _place(config: RunnableConfig) -> dict[str, Any]:
    given = config["configurable"]
    return {key: given.get(key) for key in ("thread_id", "checkpoint_ns", "checkpoint_id")}


def _is_on_a_loop() -> bool:
    return asyncio._get_running_loop() is not None

"""A job's state between two supersteps, folded from its log. A state is never changed."""

import hashlib
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from langgraph._internal._constants import INPUT, PULL, PUSH, RESUME, TASKS
from langgraph._internal._typing import MISSING
from langgraph.channels import BaseChannel, EphemeralValue, LastValue, UntrackedValue
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import START
from langgraph.graph.message import add_messages
from langgraph.pregel._algo import PregelTaskWrites, apply_writes, increment, prepare_next_tasks
from langgraph.pregel._io import read_channels

from keryx.contracts.messages import Job
from keryx.graph.codec import decode, encode
from keryx.graph.isolation import isolated
from keryx.graph.program import Program
from keryx.runtime import graph_changed

Channel = BaseChannel[Any, Any, Any]
Entry = tuple[int, str, int | None, bytes]  # superstep, node, place among the Sends, writes

JOIN = "__join__"
_PURE_REDUCERS = (operator.add, operator.or_, add_messages)


class Task(NamedTuple):
    node: str
    send: int | None
    role: str


@dataclass(frozen=True, slots=True)
class GraphState:
    program: Program
    job: Job
    channels: Mapping[str, Channel]
    versions: Mapping[str, Any] = field(default_factory=dict)
    seen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    ran: Sequence[str] = ()  # in the last superstep
    resumed_before: int = 0  # the superstep from which the recursion limit counts
    lost: frozenset[str] = frozenset()  # nodes that were called for in a way that this graph lacks
    updated: set[str] | None = None

    @classmethod
    def holding(cls, program: Program, job: Job, values: Mapping[str, Any]) -> "GraphState":
        return cls(program, job, _channels(program, values))

    @classmethod
    def restore(cls, program: Program, job: Job, snapshot: bytes) -> "GraphState":
        values, versions, seen, ran, resumed_before = decode(snapshot)
        sends = [(TASKS, send) for send in values.get(TASKS, ())]
        unknown = [(key, value) for key, value in values.items() if key not in program.channels]
        lost = _lost_nodes(program, [*sends, *(w for w in unknown if not _is_idle_join(*w))])
        channels = _channels(program, values)
        return cls(program, job, channels, versions, seen, ran, resumed_before, lost)

    def started(self) -> "GraphState":
        """With the job's input, ready for its first step."""
        return self.updated_with([(START, isolated(self.program.input_of(self.job)))])

    def updated_with(self, writes: Sequence[tuple[str, Any]]) -> "GraphState":
        return self._after([PregelTaskWrites((), INPUT, writes, [])], 0)

    def folded(self, entries: Iterable[Entry]) -> "GraphState":
        """The entries must be whole supersteps, in order."""
        state, own = self, set[str]()
        for (superstep, _), group in groupby(entries, key=lambda e: (e[0], e[1] == JOIN)):
            state = state._after([state._task_writes(*e[1:]) for e in group], superstep, own)
        return state

    @property
    def stop(self) -> int:
        """The last superstep that may run."""
        return self.resumed_before + self.program.recursion_limit

    def next_tasks(self, superstep: int) -> list[Task]:
        program = self.program
        if self.lost:
            node = min(self.lost)
            how = "reached in another way" if node in program.nodes else "gone"
            raise graph_changed(f"its node {node!r}, which the job has yet to run, is {how}")
        tasks = prepare_next_tasks(
            self.checkpoint(superstep),
            [],
            program.graph.nodes,
            self.channels,
            program.managed,
            {"configurable": {}},
            superstep,
            self.stop,
            for_execution=False,
            trigger_to_nodes=program.graph.trigger_to_nodes,
            updated_channels=self.updated,
        )
        return [
            Task(
                task.name,
                task.path[1] if isinstance(task.path[1], int) else None,
                program.nodes[task.name].role,
            )
            for task in tasks.values()
        ]

    def checkpoint(self, superstep: int) -> Checkpoint:
        """Its id follows from the job and superstep, so task ids are the same on every worker."""
        name = f"{self.job.id}/{superstep}".encode()
        checkpoint: Any = {
            "v": 4,
            "id": hashlib.blake2b(name, digest_size=16).hexdigest(),
            "channel_values": {},
            "channel_versions": self.versions,
            "versions_seen": self.seen,
        }
        return checkpoint  # type: ignore[no-any-return]

    def output(self) -> Any:
        values = read_channels(self.channels, self.program.graph.output_channels)
        return self.program.output_of(values)

    def snapshot(self) -> bytes:
        values = self.values(self.channels)
        return encode([values, self.versions, self.seen, list(self.ran), self.resumed_before])

    def thread_state(self) -> bytes:
        return encode([self.values(self.program.thread_keys), {}, {}, [], 0])

    def values(self, keys: Iterable[str]) -> dict[str, Any]:
        values = {key: _contents(self.channels[key]) for key in keys}
        return {key: value for key, value in values.items() if value is not MISSING}

    def _task_writes(self, node: str, send: int | None, body: bytes) -> PregelTaskWrites:
        writes = decode(body, partial(_prefix, self.channels))
        if node == JOIN:  # a person's update at a static interrupt
            return PregelTaskWrites((), INPUT, writes, [])
        if send is not None:
            return PregelTaskWrites((PUSH, send, False), node, writes, (PUSH,))
        # A finished node that a deploy has removed leaves its writes all the same.
        known = self.program.graph.nodes.get(node)
        return PregelTaskWrites((PULL, node), node, writes, known.triggers if known else (PUSH,))

    def _after(
        self, tasks: Sequence[PregelTaskWrites], superstep: int, own: set[str] | None = None
    ) -> "GraphState":
        """`own` has the keys whose values no other state shares, and is added to."""
        program, own = self.program, set() if own is None else own
        channels = {key: channel.copy() for key, channel in self.channels.items()}
        ran = [task.name for task in tasks if task.name != INPUT]
        resumed_before, lost = self.resumed_before, self.lost.difference(ran)
        for task in tasks:
            for key, value in task.writes:
                if key == RESUME:
                    resumed_before = superstep + 1
                elif key == TASKS or key not in channels:
                    lost |= _lost_nodes(program, [(key, value)])
                elif key in program.state_keys and key not in own and _may_mutate(channels[key]):
                    channels[key] = isolated_channel(channels[key])
                    own.add(key)
        known = [t._replace(writes=[w for w in t.writes if w[0] in channels]) for t in tasks]
        versions = dict(self.versions)
        seen = {node: dict(triggers) for node, triggers in self.seen.items()}
        checkpoint: Any = {"channel_versions": versions, "versions_seen": seen}
        updated = apply_writes(
            checkpoint, channels, known, increment, program.graph.trigger_to_nodes
        )
        hint = updated if ran else None  # an update leaves the same nodes due
        return GraphState(
            program, self.job, channels, versions, seen, ran, resumed_before, lost, hint
        )


def isolated_channel(channel: Channel) -> Channel:
    contents = _contents(channel)
    return _filled(channel, contents if contents is MISSING else isolated(contents))


def _channels(program: Program, values: Mapping[str, Any]) -> dict[str, Channel]:
    return {key: _filled(spec, values.get(key, MISSING)) for key, spec in program.channels.items()}


def _filled(spec: Channel, contents: Any) -> Channel:
    channel = spec.from_checkpoint(contents)
    if type(channel) is UntrackedValue:
        channel.value = contents
    return channel


def _contents(channel: Channel) -> Any:
    # The checkpoint() of these lacks their value.
    if (
        type(channel) in (DeltaChannel, TranscriptChannel, UntrackedValue)
        and channel.is_available()
    ):
        return channel.get()
    return channel.checkpoint()


def _may_mutate(channel: Channel) -> bool:
    if type(channel) in (LastValue, EphemeralValue):
        return False
    return getattr(channel, "operator", None) not in _PURE_REDUCERS


def _prefix(channels: Mapping[str, Channel], key: str, length: int) -> list[Any]:
    held = channels[key].get() if key in channels and channels[key].is_available() else None
    if not isinstance(held, list) or len(held) != length:
        raise graph_changed(f"its key {key!r} is gone, or has another reducer")
    return isolated(held)  # type: ignore[no-any-return]


def _lost_nodes(program: Program, writes: Iterable[tuple[str, Any]]) -> frozenset[str]:
    lost = set()
    for key, value in writes:
        if key == TASKS and value.node not in program.nodes:
            lost.add(value.node)
        elif key not in program.channels and key.startswith(("branch:to:", "join:")):
            lost.add(key.rpartition(":")[2])
    return frozenset(lost)


def _is_idle_join(key: str, contents: Any) -> bool:
    return key.startswith("join:") and not (contents[0] if type(contents) is tuple else contents)

"""A job's state between two supersteps, folded from its log. A state is never changed."""

import hashlib
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from langgraph._internal._constants import INPUT, PULL, PUSH
from langgraph._internal._typing import MISSING
from langgraph.channels import BaseChannel, EphemeralValue, LastValue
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
from keryx.runtime import StepError

Channel = BaseChannel[Any, Any, Any]
Entry = tuple[int, str, int | None, bytes]  # superstep, node, place among the Sends, writes

_NOTHING = encode([{}, {}, {}])
_PURE_REDUCERS = (operator.add, operator.or_, add_messages)


class Task(NamedTuple):
    node: str
    send: int | None
    role: str


@dataclass(frozen=True)
class GraphState:
    program: Program
    job: Job
    channels: Mapping[str, Channel]
    versions: Mapping[str, Any]
    seen: Mapping[str, Mapping[str, Any]]
    updated: set[str] | None = None

    @classmethod
    def restore(cls, program: Program, job: Job, snapshot: bytes | None) -> "GraphState":
        """From a snapshot; or the job's start, on its thread's state or on nothing."""
        values, versions, seen = decode(snapshot or _NOTHING)
        channels = {
            key: spec.from_checkpoint(values.get(key, MISSING))
            for key, spec in program.channels.items()
        }
        state = cls(program, job, channels, versions, seen)
        if versions:
            return state
        given = [(START, isolated(program.input_of(job)))]
        return state._apply([[PregelTaskWrites((), INPUT, given, [])]])

    def folded(self, entries: Iterable[Entry]) -> "GraphState":
        """The entries must be whole supersteps, in order."""
        supersteps = [
            [self._task_writes(*entry[1:]) for entry in group]
            for _, group in groupby(entries, key=operator.itemgetter(0))
        ]
        return self._apply(supersteps) if supersteps else self

    def next_tasks(self, superstep: int) -> list[Task]:
        program = self.program
        tasks = prepare_next_tasks(
            self.checkpoint(superstep),
            [],
            program.graph.nodes,
            self.channels,
            program.managed,
            {"configurable": {}},
            superstep,
            program.recursion_limit,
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
        return encode([self._values(self.channels), self.versions, self.seen])

    def thread_state(self) -> bytes:
        return encode([self._values(self.program.thread_keys), {}, {}])

    def _values(self, keys: Iterable[str]) -> dict[str, Any]:
        values = {key: _contents(self.channels[key]) for key in keys}
        return {key: value for key, value in values.items() if value is not MISSING}

    def _task_writes(self, node: str, send: int | None, body: bytes) -> PregelTaskWrites:
        if node not in self.program.nodes:
            raise graph_changed(f"it has no node {node!r}")
        if send is not None:
            return PregelTaskWrites((PUSH, send, False), node, decode(body), (PUSH,))
        triggers = self.program.graph.nodes[node].triggers
        return PregelTaskWrites((PULL, node), node, decode(body), triggers)

    def _apply(self, supersteps: Sequence[Sequence[PregelTaskWrites]]) -> "GraphState":
        written = {key for tasks in supersteps for task in tasks for key, _ in task.writes}
        channels = {
            key: isolated_channel(channel)
            if key in written and key in self.program.state_keys and _may_mutate(channel)
            else channel.copy()
            for key, channel in self.channels.items()
        }
        versions = dict(self.versions)
        seen = {node: dict(triggers) for node, triggers in self.seen.items()}
        checkpoint: Any = {"channel_versions": versions, "versions_seen": seen}
        for tasks in supersteps:
            updated = apply_writes(
                checkpoint, channels, tasks, increment, self.program.graph.trigger_to_nodes
            )
        return GraphState(self.program, self.job, channels, versions, seen, updated)


def graph_changed(difference: str) -> StepError:
    return StepError(
        "graph_changed",
        f"The graph is not the one that this job started on: {difference}. "
        "Deploy a graph that fits, then retry the job.",
    )


def isolated_channel(channel: Channel) -> Channel:
    contents = _contents(channel)
    return channel.from_checkpoint(contents if contents is MISSING else isolated(contents))


def _contents(channel: Channel) -> Any:
    # These two leave their value to a checkpointer, so their checkpoint() lacks it.
    if isinstance(channel, DeltaChannel | TranscriptChannel) and channel.is_available():
        return channel.get()
    return channel.checkpoint()


def _may_mutate(channel: Channel) -> bool:
    if isinstance(channel, LastValue | EphemeralValue):
        return False
    return getattr(channel, "operator", None) not in _PURE_REDUCERS

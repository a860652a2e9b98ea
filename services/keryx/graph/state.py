"""A job's state between two supersteps, folded from its log. A state is never changed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from langgraph._internal._constants import RESUME, TASKS
from langgraph._internal._typing import MISSING
from langgraph.constants import START
from langgraph.pregel._io import read_channels
from langgraph.types import Send

from keryx.contracts.messages import Job
from keryx.graph.codec import decode, decoder, encode
from keryx.graph.isolation import isolated
from keryx.graph.program import Program
from keryx.graph.superstep import Channel, Supersteps, contents_of, filled, is_at_rest
from keryx.runtime import graph_changed

Entry = tuple[int, str, int | None, bytes]  # superstep, node, place among the Sends, writes

JOIN = "__join__"
REPLACE = "__replace__"  # a rerun's write of whole values, which count once the others have


class Task(NamedTuple):
    node: str
    send: int | None
    role: str


class GraphState(NamedTuple):
    program: Program
    job: Job
    channels: Mapping[str, Channel]
    astir: Collection[str]
    ran: Sequence[str] = ()  # in the last superstep
    resumed_before: int = 0  # the superstep from which the recursion limit counts
    lost: frozenset[str] = frozenset()  # nodes that were called for in a way that this graph lacks

    @classmethod
    def holding(cls, program: Program, job: Job, values: Mapping[str, Any]) -> "GraphState":
        empty = program.empty_channels
        channels = empty | {k: filled(empty[k], v) for k, v in values.items() if k in empty}
        astir = [k for k in empty.keys() - program.steady_keys if not is_at_rest(channels[k])]
        return cls(program, job, channels, astir)

    @classmethod
    def restore(cls, program: Program, job: Job, snapshot: bytes) -> "GraphState":
        values, ran, resumed_before = decode(snapshot)
        sends = [(TASKS, send) for send in values.get(TASKS, ())]
        unknown = [(key, value) for key, value in values.items() if key not in program.channels]
        lost = _lost_nodes(program, [*sends, *(w for w in unknown if not _is_idle_join(*w))])
        held = cls.holding(program, job, values)
        return held._replace(ran=ran, resumed_before=resumed_before, lost=lost)

    def started(self) -> "GraphState":
        """With the job's input, ready for its first step."""
        return self.updated_with([(START, isolated(self.program.input_of(self.job)))])

    def updated_with(self, writes: Sequence[tuple[str, Any]]) -> "GraphState":
        work = Supersteps(self.program, self.channels, self.astir)
        work.apply({key: [value] for key, value in writes}, None)
        return self._replace(channels=work.channels, astir=work.astir)

    def folded(self, entries: Iterable[Entry]) -> "GraphState":
        """The entries must be whole supersteps, in order."""
        program, nodes = self.program, self.program.graph.nodes
        work = Supersteps(program, self.channels, self.astir)
        ran, resumed_before, lost = self.ran, self.resumed_before, self.lost
        read = decoder(partial(_prefix, work.channels))
        for (superstep, is_update), group in groupby(entries, _superstep_of):
            if len(tasks := list(group)) > 1:
                tasks.sort(key=_order_of_writing)
            ran = [] if is_update else [node for _, node, _, _ in tasks]
            lost = lost and lost.difference(ran)
            writes: dict[str, list[Any]] = {}
            spent: set[str] = set()
            replaced: dict[str, Any] = {}
            for _, node, send, body in tasks:
                if send is None and node in nodes:  # one that a deploy removed still has writes
                    spent.update(nodes[node].triggers)
                for key, value in read(body):
                    if key in program.channels:
                        writes.setdefault(key, []).append(value)
                    if key == RESUME:
                        resumed_before = superstep + 1
                    elif key == REPLACE:
                        replaced |= value
                    elif key == TASKS or key not in program.channels:
                        lost |= _lost_nodes(program, [(key, value)])
            work.apply(writes, None if is_update else spent)
            for key, contents in replaced.items():
                if key in program.channels:
                    work.replace(key, contents)
        return GraphState(program, self.job, work.channels, work.astir, ran, resumed_before, lost)

    @property
    def stop(self) -> int:
        """The last superstep that may run."""
        return self.resumed_before + self.program.recursion_limit

    @property
    def sends(self) -> Sequence[Send]:
        return self.channels[TASKS].checkpoint()  # type: ignore[no-any-return]  # get() copies

    def due_nodes(self) -> set[str]:
        triggered = self.program.graph.trigger_to_nodes
        return {
            node
            for key in self.astir
            if key in triggered and self.channels[key].is_available()
            for node in triggered[key]
            if self._has_input(node)
        }

    def next_tasks(self) -> list[Task]:
        nodes = self.program.nodes
        if self.lost:
            node = min(self.lost)
            how = "reached in another way" if node in nodes else "gone"
            raise graph_changed(f"its node {node!r}, which the job has yet to run, is {how}")
        tasks = [Task(s.node, place, nodes[s.node].role) for place, s in enumerate(self.sends)]
        return tasks + [Task(node, None, nodes[node].role) for node in sorted(self.due_nodes())]

    def output(self) -> Any:
        values = read_channels(self.channels, self.program.graph.output_channels)
        return self.program.output_of(values)

    def snapshot(self) -> bytes:
        return encode([self.values(self.channels), list(self.ran), self.resumed_before])

    def thread_state(self) -> bytes:
        return encode([self.values(self.program.thread_keys), [], 0])

    def values(self, keys: Iterable[str]) -> dict[str, Any]:
        values = {key: contents_of(self.channels[key]) for key in keys}
        return {key: value for key, value in values.items() if value is not MISSING}

    def _has_input(self, node: str) -> bool:
        """A node whose whole input is one key does not run while that is empty."""
        read = self.program.graph.nodes[node].channels
        return not isinstance(read, str) or self.channels[read].is_available()


def _superstep_of(entry: Entry) -> tuple[int, bool]:
    """A join writes only a person's update: at a static interrupt, or where a fork begins."""
    return entry[0], entry[1] == JOIN


def _order_of_writing(entry: Entry) -> tuple[int, str]:
    """As in LangGraph: nodes by name, then Sends in their order."""
    return -1 if entry[2] is None else entry[2], entry[1]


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

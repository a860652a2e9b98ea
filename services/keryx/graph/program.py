"""A graph as keryx runs it: each node's role, and how a job becomes input and state output."""

import hashlib
import operator
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph._internal._typing import MISSING
from langgraph.channels import (
    BaseChannel,
    BinaryOperatorAggregate,
    EphemeralValue,
    LastValue,
    UntrackedValue,
)
from langgraph.constants import START
from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._read import PregelNode

from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Job
from keryx.contracts.views import Offer
from keryx.graph.declared import drawing_of
from keryx.graph.refusals import reasons_against
from keryx.graph.subgraphs import guard_effects
from keryx.graph.untraced import untraced_nodes

Graph = CompiledStateGraph[Any, Any, Any, Any]

_ROLE_BY_NAME = {"planner": "planner", "tool": "tool", "tools": "tool", "evaluator": "evaluator"}
_ROLE = re.compile(r"(?!keeper$|all$)[A-Za-z0-9_-]{1,40}")
_STEADY = (LastValue, BinaryOperatorAggregate, UntrackedValue)  # only a write changes them
_PURE_REDUCERS = (operator.add, operator.or_, add_messages)


@dataclass(frozen=True)
class Node:
    role: str
    idempotent: bool
    timeout: float | None = None
    guards: Collection[int] = ()  # of the nodes in its subgraphs that are not idempotent
    is_vouched_for: bool = False  # marked as idempotent, with all that it calls


class Program:
    def __init__(
        self,
        target: str,
        graph: Graph,
        *,
        input_of: Callable[[Job], Any] = lambda job: {} if job.input is None else job.input,
        output_of: Callable[[Any], Any] = lambda state: state,
        thread_keys: Sequence[str] | None = None,
        idempotent: Mapping[str, bool] | None = None,
        max_active: int | None = None,
        tools: Iterable[str] = (),
        policy: Any = None,
    ) -> None:
        self.target = target
        self.graph = graph
        self.input_of = input_of
        self.output_of = output_of
        self.given_store = graph.store
        self.store = graph.store  # a worker puts its own in place of one in memory
        self.policy = policy  # the guard's, which only passes through here
        self.run_rerun: Any = None  # the service's, for the steps of forks and replays
        self.for_job: Callable[[Job], Awaitable[Program]] | None = None  # of a graph factory
        self.channels = {k: v for k, v in graph.channels.items() if isinstance(v, BaseChannel)}
        self.managed: dict[str, Any] = {
            k: v for k, v in graph.channels.items() if k not in self.channels
        }
        self.state_keys = frozenset(graph.builder.channels)
        tracked = (k for k in self.state_keys if not isinstance(self.channels[k], UntrackedValue))
        self.empty_channels = {k: v.from_checkpoint(MISSING) for k, v in self.channels.items()}
        self.fired_triggers = {
            key: channel.from_checkpoint(None)
            for key, channel in self.channels.items()
            if type(channel) is EphemeralValue and not channel.guard
        }
        self.steady_keys = frozenset(k for k, v in self.channels.items() if type(v) in _STEADY)
        self.keys_changed_in_place = {k for k in self.state_keys if _may_mutate(self.channels[k])}
        self.thread_keys = frozenset(tracked if thread_keys is None else thread_keys)
        self.may_reduce_messages = any(
            _may_make_messages(self.channels[k]) for k in self.state_keys
        )
        self.own_message_channels: dict[str, Any] = {
            key: BinaryOperatorAggregate(list, add_messages)
            for key, channel in self.channels.items()
            if _wraps_add_messages(channel)
        }
        self.recursion_limit = int(
            (graph.config or {}).get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        )
        for reason in reasons_against(graph):
            raise self._refusal(reason)
        self._overrides = idempotent or {}
        self.nodes = {
            name: self._describe(name, node) for name, node in graph.nodes.items() if name != START
        }
        self.untraced = untraced_nodes(graph)
        self.stops_before = self._chosen(graph.interrupt_before_nodes)
        self.stops_after = self._chosen(graph.interrupt_after_nodes)
        # The start goes to a pool that the job needs anyway, most likely for its first node.
        first = sorted(end for start, end in graph.builder.edges if start == START)
        roles = [self.nodes[name].role for name in (*first, *self.nodes) if name in self.nodes]
        entry_role = roles[0] if roles else "executor"
        self.nodes[START] = Node(entry_role, idempotent=True)
        parts = sorted([*self.nodes, *(f"tool {name}" for name in tools)])
        self.offer = Offer(
            target=target,
            entry_role=entry_role,
            roles=sorted({entry_role, *roles}),
            max_active=max_active,
            fingerprint=self._fingerprint(parts),
            parts=parts,
            drawing=drawing_of(graph.builder, {n: node.role for n, node in self.nodes.items()}),
        )

    def _describe(self, name: str, node: PregelNode) -> Node:
        metadata = node.metadata or {}
        role = _role_of(name, node)
        if not isinstance(role, str) or not _ROLE.fullmatch(role):
            raise self._refusal(
                f"node {name!r} has the role {role!r}. A role is up to 40 letters, digits, "
                "hyphens and underscores, and is not 'keeper' or 'all'"
            )
        timeout = metadata.get("timeout")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise self._refusal(f"node {name!r} must have a number of seconds for 'timeout'")
        if self._overrides.get(name, metadata.get("idempotent")) is True:
            return Node(role, True, timeout, is_vouched_for=True)
        guards = guard_effects(node, self._has_effect)
        idempotent = guards is not None and not self._has_effect(name, node)
        return Node(role, idempotent, timeout, guards or ())

    def _has_effect(self, name: str, node: PregelNode) -> bool:
        own = (node.metadata or {}).get("idempotent", _role_of(name, node) != "tool")
        if not isinstance(idempotent := self._overrides.get(name, own), bool):
            raise self._refusal(f"node {name!r} must have True or False for 'idempotent'")
        return not idempotent

    def _chosen(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(self.nodes if names == "*" else names) - {START}

    def _fingerprint(self, parts: list[str]) -> str:
        builder = self.graph.builder
        branches = [
            (start, name, sorted((branch.ends or {}).values()))
            for start, named in builder.branches.items()
            for name, branch in named.items()
        ]
        roles = [(name, node.role) for name, node in self.nodes.items()]
        sets = (self.channels, builder.edges, branches, roles, self.stops_before, self.stops_after)
        shape: list[Any] = [parts, *(sorted(map(repr, one)) for one in sets)]
        return hashlib.blake2b(ascii(shape).encode(), digest_size=16).hexdigest()

    def _refusal(self, reason: str) -> UsageError:
        kind, _, name = self.target.partition(":")
        return UsageError(f"The {kind} {name!r} cannot run: {reason}.")


def _role_of(name: str, node: PregelNode) -> Any:
    return (node.metadata or {}).get("role", _ROLE_BY_NAME.get(name, "executor"))


def _may_mutate(channel: BaseChannel[Any, Any, Any]) -> bool:
    if type(channel) in (LastValue, EphemeralValue):
        return False
    return getattr(channel, "operator", None) not in _PURE_REDUCERS


def _may_make_messages(channel: BaseChannel[Any, Any, Any]) -> bool:
    return _may_mutate(channel) or getattr(channel, "operator", None) is add_messages


def _wraps_add_messages(channel: BaseChannel[Any, Any, Any]) -> bool:
    """Whether a reducer of the user's own makes messages, and so ids, as found by trying it."""
    if not isinstance(channel, BinaryOperatorAggregate) or channel.operator is add_messages:
        return False
    try:
        return isinstance(channel.operator([], [("user", "?")])[0], BaseMessage)
    except Exception:  # it is for something else
        return False

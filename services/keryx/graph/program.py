"""A graph as keryx runs it: each node's role, and how a job becomes input and state output."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph.channels import BaseChannel, UntrackedValue
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._read import PregelNode

from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Job
from keryx.contracts.views import Offer

Graph = CompiledStateGraph[Any, Any, Any, Any]

_ROLE_BY_NAME = {"planner": "planner", "tool": "tool", "tools": "tool", "evaluator": "evaluator"}
_ROLE = re.compile(r"(?!keeper$|all$)[A-Za-z0-9_-]{1,40}")


@dataclass(frozen=True)
class Node:
    role: str
    idempotent: bool
    timeout: float | None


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
    ) -> None:
        self.target = target
        self.graph = graph
        self.input_of = input_of
        self.output_of = output_of
        self.channels = {k: v for k, v in graph.channels.items() if isinstance(v, BaseChannel)}
        self.managed: dict[str, Any] = {
            k: v for k, v in graph.channels.items() if k not in self.channels
        }
        self.state_keys = frozenset(graph.builder.channels)
        self.thread_keys = self.state_keys if thread_keys is None else frozenset(thread_keys)
        self.recursion_limit = int(
            (graph.config or {}).get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        )
        self._refuse_what_cannot_work()
        self.nodes = {
            name: self._describe(name, node, (idempotent or {}).get(name))
            for name, node in graph.nodes.items()
            if name != START
        }
        # The start goes to a pool that the job needs anyway, most likely for its first node.
        first = sorted(end for start, end in graph.builder.edges if start == START)
        roles = [self.nodes[name].role for name in (*first, *self.nodes) if name in self.nodes]
        entry_role = roles[0] if roles else "executor"
        self.nodes[START] = Node(entry_role, idempotent=True, timeout=None)
        self.offer = Offer(
            target=target,
            entry_role=entry_role,
            roles=sorted({entry_role, *roles}),
            max_active=max_active,
        )

    def _describe(self, name: str, node: PregelNode, idempotent: bool | None) -> Node:
        metadata = node.metadata or {}
        role = _role_of(name, node)
        if not isinstance(role, str) or not _ROLE.fullmatch(role):
            raise self._refusal(
                f"node {name!r} has the role {role!r}. A role is up to 40 letters, digits, "
                "hyphens and underscores, and is not 'keeper' or 'all'"
            )
        if idempotent is None:
            idempotent = _is_idempotent(name, node)
        timeout = metadata.get("timeout")
        if not isinstance(idempotent, bool):
            raise self._refusal(f"node {name!r} must have True or False for 'idempotent'")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise self._refusal(f"node {name!r} must have a number of seconds for 'timeout'")
        return Node(role, idempotent, timeout)

    def _refuse_what_cannot_work(self) -> None:
        if self.graph.interrupt_before_nodes or self.graph.interrupt_after_nodes:
            raise self._refusal(
                "interrupt_before and interrupt_after are not supported; use interrupt()"
            )
        for key, channel in self.channels.items():
            if isinstance(channel, UntrackedValue):
                raise self._refusal(f"{key!r} is an UntrackedValue, which cannot cross processes")
        for name, node in self.graph.nodes.items():
            if not name.isprintable() or name == "__join__":
                raise self._refusal(f"a node cannot be named {name!r}")
            if node.error_handler_node:
                raise self._refusal(f"node {name!r} has an error_handler, which is not supported")
            if node.timeout and node.timeout.idle_timeout:
                raise self._refusal(f"node {name!r} has an idle_timeout, which is not supported")

    def _refusal(self, reason: str) -> UsageError:
        kind, _, name = self.target.partition(":")
        return UsageError(f"The {kind} {name!r} cannot run: {reason}.")


def _role_of(name: str, node: PregelNode) -> Any:
    return (node.metadata or {}).get("role", _ROLE_BY_NAME.get(name, "executor"))


def _is_idempotent(name: str, node: PregelNode) -> Any:
    """A subgraph runs as one step, so it is safe to repeat only if all of its nodes are."""
    inner = (item for graph in node.subgraphs for item in getattr(graph, "nodes", {}).items())
    by_default = _role_of(name, node) != "tool" and all(_is_idempotent(*item) for item in inner)
    return (node.metadata or {}).get("idempotent", by_default)

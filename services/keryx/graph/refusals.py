"""What cannot run one node at a time, each perhaps in another process. It is refused by name."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from langgraph.channels import UntrackedValue
from langgraph.func import _TaskFunction
from langgraph.pregel import Pregel
from langgraph.pregel._read import PregelNode
from langgraph.pregel._utils import get_function_nonlocals

from keryx.graph.subgraphs import inner_graphs

_PLAIN = (str, int, float, bool, bytes, type(None))


def reasons_against(graph: Pregel[Any, Any, Any, Any]) -> Iterator[str]:
    for key, channel in graph.channels.items():
        if isinstance(channel, UntrackedValue) and not _is_plain(channel.typ):
            yield f"{key!r} is an UntrackedValue of more than plain data, so cannot cross processes"
    for name, node in graph.nodes.items():
        if not name.isprintable() or name == "__join__":
            yield f"a node cannot be named {name!r}"
        if node.error_handler_node:
            yield f"node {name!r} has an error_handler, which is not supported"
        if node.timeout and node.timeout.idle_timeout:
            yield f"node {name!r} has an idle_timeout, which is not supported"
        if _calls_tasks(node):
            yield f"node {name!r} calls a @task. Make that a node, or a plain function"
        if any(inner.checkpointer is True for inner in inner_graphs(node)):
            yield (
                f"node {name!r} holds a subgraph with checkpointer=True, whose state would not "
                "last from one call to the next. Keep that state in the outer graph"
            )


def _is_plain(hint: Any) -> bool:
    if get_origin(hint):
        given = get_args(hint)
        return all(map(_is_plain, given[:1] if hasattr(hint, "__metadata__") else given))
    return hint in _PLAIN


def _calls_tasks(node: PregelNode) -> bool:
    function = getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None)
    used = get_function_nonlocals(function) if function else ()
    return any(isinstance(value, _TaskFunction) for value in used)

"""A graph's shape as its author declared it. Unlike LangGraph's drawing, this runs no reducer."""

from collections.abc import Mapping
from typing import Any

from langgraph.channels import EphemeralValue, LastValue, UntrackedValue
from langgraph.graph import StateGraph

from keryx.contracts.views import Drawing

_REPLACED_BY_A_WRITE = (LastValue, EphemeralValue, UntrackedValue)


def drawing_of(builder: StateGraph[Any, Any, Any, Any], roles: Mapping[str, str]) -> Drawing:
    """A conditional edge that does not name its ends is left out."""
    fixed = builder.edges | {(a, end) for starts, end in builder.waiting_edges for a in starts}
    chosen = {(start, end) for start, node in builder.nodes.items() for end in node.ends or ()}
    for start, branches in builder.branches.items():
        chosen |= {(start, end) for b in branches.values() for end in (b.ends or {}).values()}
    kinds = builder.channels.items()
    return Drawing(
        roles=dict(roles),
        edges=sorted(fixed),
        conditional_edges=sorted(chosen - fixed),
        reduced_keys=[key for key, kind in kinds if not isinstance(kind, _REPLACED_BY_A_WRITE)],
    )

"""The four ways in which a step can end. A feature adds none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.types import RetryPolicy

from keryx.graph.state import GraphState, Task
from keryx.runtime import Reason


@dataclass
class Done:
    writes: bytes | None
    # A step with no siblings also plans what follows it, and so has the rest of these.
    successors: Sequence[Task] = ()
    state: GraphState | None = None
    output: list[str] | None = None  # pieces of JSON, when the job ends here
    stored_state: bytes | None = None  # a snapshot; at the end, the thread's state
    cuts: list[int] | None = None  # given for a snapshot that forks and replays will need


@dataclass
class Wait:
    reason: Reason
    value: Any
    key: str | None = None
    caller: str | None = None


@dataclass
class Defer:
    seconds: float
    why: str


@dataclass
class Fail:
    code: str
    message: str
    retryable: bool = False
    policy: RetryPolicy | None = None  # the node's own, which also covers its effects


Outcome = Done | Wait | Defer | Fail

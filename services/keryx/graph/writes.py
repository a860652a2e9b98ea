"""What a node wrote, as the bytes that enter the log."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage
from langgraph._internal._constants import RESUME, TASKS
from langgraph.channels import BaseChannel
from langgraph.pregel._messages import ensure_message_ids
from langgraph.types import Send

from keryx.contracts.encoding import nests_deeper_than
from keryx.graph.codec import Tail, UnstorableError, encode
from keryx.runtime import StepError
from keryx.settings import Settings

if TYPE_CHECKING:
    from keryx.graph.program import Program

log = logging.getLogger("keryx")

Write = tuple[str, Any]
Channels = Mapping[str, BaseChannel[Any, Any, Any]]

RESUMED: Write = (RESUME, None)  # LangGraph counts the recursion limit anew from each resume
_WRAPPING = 2  # the list of writes, and each one's pair


def usable(program: "Program", writer: str, given: Sequence[Write]) -> list[Write]:
    """Without what LangGraph would ignore, so an unknown name in a log means a changed graph."""
    writes = []
    for key, value in given:
        if key == TASKS and value.node not in program.nodes:
            log.warning("%s sent to the unknown node %r, which is ignored", writer, value.node)
        elif key in program.channels:
            writes.append((key, value))
        elif key != RESUME:
            log.warning("%s wrote to the unknown channel %r, which is ignored", writer, key)
    if program.may_reduce_messages:
        _give_ids(program, writes)
    return writes


def _give_ids(program: "Program", writes: list[Write]) -> None:
    """Left to the reducer, messages would get other ids on each worker that folds them."""
    ensure_message_ids(program.channels, writes)
    for place, (key, value) in enumerate(writes):
        if key in program.own_message_channels and isinstance(value, list | tuple | BaseMessage):
            ensure_message_ids(program.own_message_channels, stamped := [(key, value)])
            writes[place] = stamped[0]


def encode_writes(
    writer: str, writes: Sequence[Write], before: Channels, settings: Settings
) -> bytes:
    try:
        short = [[key, _shortened(key, value, before)] for key, value in writes]
    except UnstorableError:
        short = [list(write) for write in writes]
    body = encode_naming(short, writes, writer)
    if len(body) > settings.max_output_bytes:
        raise StepError(
            "output_too_large",
            f"{writer} wrote {len(body):,} bytes, and KERYX_MAX_OUTPUT_BYTES is "
            f"{settings.max_output_bytes:,}. Store the data elsewhere and return a reference.",
        )
    if nests_deeper_than(writes, settings.max_nesting + _WRAPPING):
        raise StepError(
            "output_too_deep",
            f"{writer} wrote a value whose nesting is deeper than "
            f"KERYX_MAX_NESTING ({settings.max_nesting}).",
        )
    return body


def encode_naming(whole: Any, parts: Sequence[Write], writer: str) -> bytes:
    """If it cannot be stored, the error names the part that is to blame."""
    try:
        return encode(whole)
    except UnstorableError as error:
        place, cause = "its output", str(error)
    for key, value in parts:
        try:
            encode(value)
        except UnstorableError as error:
            place, cause = "a Send" if key == TASKS else f"the key {key!r}", str(error)
            break
    raise StepError(
        "unstorable_state",
        f"{writer} put into {place} {cause}. That cannot cross processes; use plain data, or a "
        "dataclass or pydantic model.",
    )


def _shortened(key: str, value: Any, before: Channels, depth: int = 0) -> Any:
    """Subgraphs write back whole lists, and Sends carry them. The log keeps only what is new."""
    kind = type(value)
    if kind is Send:
        return Send(value.node, _shortened("", value.arg, before), timeout=value.timeout)
    if kind is dict and key not in before and depth < 2:
        return {k: _shortened(k, item, before, depth + 1) for k, item in value.items()}
    if kind is list and value and key in before and before[key].is_available():
        old = before[key].get()
        if (
            type(old) is list
            and 0 < len(old) <= len(value)
            and encode(old[0]) == encode(value[0])  # bytes, as 1 == True
            and encode(old) == encode(value[: len(old)])
        ):
            return Tail(key, len(old), value[len(old) :])
    return value

"""What one step was given and what it wrote, read from the log without the app's code."""

import asyncio
import json
from collections.abc import Collection, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Path
from pydantic import Field

from keryx.api.backend import JobId, Served
from keryx.api.showing import in_brief, shown
from keryx.contracts.errors import NotFoundError
from keryx.contracts.messages import Outbound
from keryx.store.database import Database

router = APIRouter(tags=["jobs"])

Row = dict[str, Any]
_EARLIER_STEPS, _EARLIER_BYTES = 1000, 4 * 2**20
_WRITES_OF_A_KEY = 50
_MODEL_CALLS = 20
_BRIEFS, _BRIEF_BYTES = 2000, 8192
_SENDS, _REPLACE = "__pregel_tasks", "__replace__"


class Write(Outbound):
    step: int
    node: str
    key: str
    value: Any


class Sent(Outbound):
    node: str
    value: Any


class ModelCall(Outbound):
    purpose: str | None
    model: str
    messages: list[Any] | None = Field(description="None unless prompts are recorded.")
    tools: Any
    reply: Any


class StepContent(Outbound):
    index: int
    node: str
    argument: Sent | None = Field(description="Its whole input, if a `Send` made the step.")
    state: list[Write] = Field(
        description="Else the writes that its input is made of: each key's last, or those that "
        "the key's reducer merges. What a thread held before the job is not among them."
    )
    is_partial: bool = Field(description="Whether older writes were left out.")
    writes: list[Write]
    sends: list[Sent] = Field(description="The first 50.")
    model_calls: list[ModelCall]


@router.get("/jobs/{id}/steps/{index}")
async def read_step(
    served: Served, id: JobId, index: Annotated[int, Path(ge=0, lt=2**31)]
) -> StepContent:
    """A step's input, its output and its prompts, with secrets masked and long values cut."""
    read = served.database.records
    steps, jobs = (
        await read("read_step", job=id, seq=index),
        await read("read_surroundings", job=id),
    )
    if not steps or not jobs:
        raise NotFoundError(f"Job {id} has no step {index}.")
    bounds = {"most": _EARLIER_STEPS, "most_bytes": _EARLIER_BYTES}
    earlier = await read("read_earlier_writes", job=id, base=steps[0]["base"], **bounds)
    exchanges = await read("read_step_exchanges", job=id, seq=index, most=_MODEL_CALLS)
    reduced = (jobs[0]["drawing"] or {}).get("reduced_keys", ())
    return await asyncio.to_thread(_content, steps[0], earlier, reduced, exchanges)


async def briefs_of(database: Database, job_id: str, first: int) -> dict[int, str]:
    """A line on what each of the latest steps wrote, unless that is large."""
    rows = await database.records(
        "read_small_writes", job=job_id, first=first, most=_BRIEFS, most_bytes=_BRIEF_BYTES
    )

    def brief(step: Row) -> str:
        return in_brief({key: _spelt_out(value) for key, value, _ in _state_writes(step)})

    return await asyncio.to_thread(lambda: {row["seq"]: brief(row) for row in rows})


def _content(
    step: Row, earlier: Sequence[Row], reduced: Collection[str], exchanges: Sequence[Row]
) -> StepContent:
    # As in LangGraph: nodes by name, then Sends in their order.
    log = sorted(earlier, key=lambda s: (s["superstep"], s["send"] is not None, _place(s)))
    argument = None
    state: list[Write] = []
    if step["send"] is None:
        state, was_cut = _state(log, reduced)
        is_partial = was_cut or (bool(earlier) and earlier[0]["seq"] > 0)
    else:
        senders = [
            s for s in log if s["superstep"] == step["superstep"] - 1 and s["node"] != "__join__"
        ]
        sends = [send for sender in senders for send in _sends(sender)]
        is_partial = not senders or len(senders) < senders[0]["width"] or step["send"] >= len(sends)
        argument = None if is_partial else _sent(sends[step["send"]])
    return StepContent(
        index=step["seq"],
        node=step["node"],
        argument=argument,
        state=state,
        is_partial=is_partial,
        writes=[_write(step, key, value) for key, value, _ in _state_writes(step)],
        sends=[_sent(send) for send in _sends(step)[:_WRITES_OF_A_KEY]],
        model_calls=[_model_call(exchange) for exchange in reversed(exchanges)],
    )


def _place(step: Row) -> tuple[bool, int, str]:
    """A join writes a person's update, which comes before the steps that it plans."""
    return step["node"] != "__join__", step["send"] or 0, step["node"]


def _state(log: Sequence[Row], reduced: Collection[str]) -> tuple[list[Write], bool]:
    by_key: dict[str, list[tuple[Row, Any]]] = {}
    for step in log:
        for key, value, is_whole in _state_writes(step):
            if key in reduced and not is_whole:
                by_key.setdefault(key, []).append((step, value))
            else:
                by_key[key] = [(step, value)]
    kept = [
        _write(step, key, value)
        for key, writes in by_key.items()
        for step, value in writes[-_WRITES_OF_A_KEY:]
    ]
    return kept, len(kept) < sum(map(len, by_key.values()))


def _writes(step: Row) -> list[tuple[str, Any, bool]]:
    """Each key and value, and whether a fork or a replay set it whole, past the key's reducer."""
    from keryx.graph.codec import decode_plainly  # LangGraph is slow to import

    try:
        stored = decode_plainly(step["writes"]) if step["writes"] else []
    except TypeError:  # an instance is a dictionary's key, which its fields cannot be
        return [("omitted", "only the app's own classes can read it", False)]
    return [
        (key, value, name == _REPLACE)
        for name, given in stored
        for key, value in (given.items() if name == _REPLACE else [(name, given)])
    ]


def _state_writes(step: Row) -> list[tuple[str, Any, bool]]:
    own = ("branch:to:", "join:", "__pregel", "__resume__")  # LangGraph's bookkeeping
    return [write for write in _writes(step) if not write[0].startswith(own)]


def _sends(step: Row) -> list[Any]:
    sent = [value if is_all else [value] for key, value, is_all in _writes(step) if key == _SENDS]
    return [send for sends in sent for send in sends]


def _write(step: Row, key: str, value: Any) -> Write:
    [(name, plain)] = shown({key: _spelt_out(value)}).items()  # a key's name may call for masking
    return Write(step=step["seq"], node=step["node"], key=name, value=plain)


def _sent(send: Any) -> Sent:
    return Sent(node=send.node, value=shown(_spelt_out(send.arg)))


def _spelt_out(value: Any, depth: int = 0) -> Any:
    """The log keeps only the new end of a list that is written back whole."""
    from keryx.graph.codec import Tail

    if isinstance(value, Tail):
        return [f"… (the {value.kept:,} that {value.key} held)", *value.items]
    if isinstance(value, dict) and depth < 2:
        return {key: _spelt_out(item, depth + 1) for key, item in value.items()}
    return value


def _model_call(exchange: Row) -> ModelCall:
    messages, tools = exchange["messages"], exchange["tools"]
    return ModelCall(
        purpose=exchange["purpose"],
        model=exchange["model"],
        messages=messages and [shown(_with_open_calls(json.loads(m))) for m in messages],
        tools=tools and shown(json.loads(tools)),
        reply=shown(_with_open_calls(json.loads(exchange["reply"]).get("message"))),
    )


def _with_open_calls(message: Any) -> Any:
    """A call's arguments are JSON in a string, where no field would be known for a secret."""
    for call in (message.get("tool_calls") or ()) if isinstance(message, dict) else ():
        try:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        except (KeyError, TypeError, ValueError, RecursionError):
            continue
    return message

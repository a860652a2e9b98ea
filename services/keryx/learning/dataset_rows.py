"""One run's model calls, as conversations that end in the model's turn."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from keryx.models.replies import Completion, Message, read_call
from keryx.store.dataset import Recorded

Row = dict[str, Any]


def rows_of(calls: Sequence[Recorded]) -> list[Row]:
    """A call that carries on from the last one takes its place, and so holds both turns."""
    rows: list[Row] = []
    last, first_new_turn = None, 0
    for call in _acted_on(calls):
        if last and _carries_on(call, last):
            rows.pop()
        else:
            first_new_turn = len(call.messages)
        rows.append(_row(call, first_new_turn))
        last = call
    return rows


def _acted_on(calls: Sequence[Recorded]) -> Iterator[Recorded]:
    """A step goes by its last reply. A corrected one's prompt holds a turn not worth learning."""
    for _, of_step in groupby(calls, lambda call: call.step):
        made = list(of_step)
        was_corrected = _model_turns(made[-1]) > _model_turns(made[0])
        if not was_corrected and made[-1].reply.get("finish_reason") != "length":
            yield made[-1]


def _model_turns(call: Recorded) -> int:
    return sum(message["role"] == "assistant" for message in call.messages)


def _carries_on(call: Recorded, earlier: Recorded) -> bool:
    start = len(earlier.messages)
    return (
        call.tools == earlier.tools
        and call.messages[:start] == earlier.messages
        and [message["role"] for message in call.messages[start : start + 1]] == ["assistant"]
    )


def _row(call: Recorded, first_new_turn: int) -> Row:
    choice = call.reply.get("redacted", call.reply)
    text = Completion.model_validate({"choices": [choice]}).choices[0].message.text
    reply = {
        "role": "assistant",
        "content": text,
        "tool_calls": choice["message"].get("tool_calls"),
    }
    row: Row = {"messages": _renumbered([*call.messages, reply])}
    for turn in row["messages"][:first_new_turn]:
        if turn["role"] == "assistant":
            turn["weight"] = 0  # another row teaches it, if it is worth that
    return row | {"tools": call.tools} if call.tools else row


def _renumbered(messages: Sequence[Message]) -> list[Message]:
    """Servers make up call ids at random, which would keep equal runs from being duplicates."""
    turns: list[Message] = []
    ids: dict[Any, str] = {}
    made = 0
    for message in messages:
        turn = {"role": message["role"], "content": message.get("content") or ""}
        for asked in message.get("tool_calls") or ():
            call = read_call(asked["function"].get("name"), asked["function"].get("arguments"))
            made += 1
            id = ids[str(asked.get("id"))] = f"call{made:05}"
            function = {"name": call.name, "arguments": call.arguments}
            turn.setdefault("tool_calls", []).append(
                {"id": id, "type": "function", "function": function}
            )
        if "tool_call_id" in message:
            turn["tool_call_id"] = ids.get(message["tool_call_id"], message["tool_call_id"])
        turns.append(turn)
    return turns

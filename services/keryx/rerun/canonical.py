"""Values without what differs between any two runs, such as the ids of messages and calls."""

import json
from typing import Any

from keryx.contracts.encoding import dumps

_MESSAGE_TYPES = ("human", "ai", "tool", "system", "AIMessageChunk", "remove")
_OF_THE_MOMENT = ("id", "response_metadata", "usage_metadata", "additional_kwargs")
_OF_A_STREAM = ("chunk_position", "tool_call_chunks")
_CALL_IDS = ("tool_call_id", "call_id")
_AT_ONCE = ("calls", "tool_calls")


def canonical(value: Any, *, with_call_ids: bool = False) -> Any:
    """Takes what `decode_plainly` gives, or JSON, and gives JSON with its keys in order."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            dropped = _incidental_keys(value, with_call_ids)
            kept = {str(key): plain(item) for key, item in value.items() if key not in dropped}
            if kept.get("type") == "AIMessageChunk":  # a replay gives a streamed reply whole
                kept["type"] = "ai"
            for key in _AT_ONCE:
                if not with_call_ids and isinstance(calls := kept.get(key), list):
                    kept[key] = sorted(calls, key=dumps)
            return dict(sorted(kept.items()))
        if isinstance(value, set | frozenset):
            return sorted(map(plain, value), key=dumps)
        if hasattr(value, "node") and hasattr(value, "arg"):  # LangGraph's Send
            return {"input": plain(value.arg), "node": value.node}
        if hasattr(value, "kept") and hasattr(value, "items"):  # the new end of a list
            return plain(value.items)
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return value if isinstance(value, str | int | None) else json.loads(dumps(value))

    return plain(value)


def _incidental_keys(fields: dict[Any, Any], with_call_ids: bool) -> tuple[str, ...]:
    if "content" in fields and ("role" in fields or fields.get("type") in _MESSAGE_TYPES):
        return (*_OF_THE_MOMENT, *_OF_A_STREAM, *(() if with_call_ids else _CALL_IDS))
    if with_call_ids:
        return ()
    if fields.keys() >= {"tool", "arguments", "repeated"} or fields.keys() >= {"name", "args"}:
        return ("id",)
    return _CALL_IDS if fields.keys() == {"call_id", "status", "text"} else ()

"""LangGraph's ToolNode in a rerun, where each of its calls is ruled on by itself."""

import copy
import sys
import threading
from functools import partial
from operator import eq
from typing import Any

from langchain_core.messages import ToolMessage

from keryx.rerun.playback import NOT_RUN, Playback, Ruling
from keryx.rerun.recorded_calls import WITHHELD, RecordedCall


def is_tool_node(runnable: Any) -> bool:
    prebuilt = sys.modules.get("langgraph.prebuilt.tool_node")
    return prebuilt is not None and type(runnable) is prebuilt.ToolNode


class Calls:
    """Those that a ToolNode is about to make."""

    def __init__(self, playback: Playback, node: Any, input: Any, has_effect: bool) -> None:
        self._playback, self._node = playback, node
        self.asked: list[dict[str, Any]] = node._parse_input(input)[0]
        self.rulings: list[Ruling] = [
            playback.rule_on_call(call["name"], partial(eq, call["args"]), has_effect)
            if self._may_exist(call["name"])
            else "run"  # which only says that there is no such tool
            for call in self.asked
        ]

    @property
    def may_have_effect(self) -> bool:
        return any(r == "run" and self._may_exist(c["name"]) for c, r in self._each())

    def doubt_the_new_ones(self) -> None:
        free = set(filter(self._may_exist, (call["name"] for call in self.asked)))
        free -= set(self._playback.spec.allow)
        self.rulings = ["ask" if r == "run" and c["name"] in free else r for c, r in self._each()]

    def ask_if_need_be(self, node: str) -> None:
        if "ask" in self.rulings:
            answer: Ruling = "run" if self._playback.may_repeat(node) else "withhold"
            self.rulings = [answer if ruling == "ask" else ruling for ruling in self.rulings]

    def stand_in(self) -> Any:
        """A copy of the node, so that the user's graph stays as it was."""
        node, twin = self._node, copy.copy(self._node)
        twin.func, twin.afunc = twin._func, twin._afunc
        left, lock = self._each(), threading.Lock()

        def instead(call: dict[str, Any]) -> ToolMessage | None:
            _, ruling = left.pop(next(n for n, (asked, _) in enumerate(left) if asked == call))
            return None if ruling == "run" else self._message(call, ruling)

        async def arun_one(call: dict[str, Any], *rest: Any) -> Any:
            return instead(call) or await node._arun_one(call, *rest)

        def run_one(call: dict[str, Any], *rest: Any) -> Any:
            with lock:
                message = instead(call)
            return message or node._run_one(call, *rest)

        twin._run_one, twin._arun_one = run_one, arun_one
        return twin

    def _may_exist(self, name: str) -> bool:
        """Middleware can supply a tool that the node does not list."""
        node = self._node
        return bool(name in node.tools_by_name or node._wrap_tool_call or node._awrap_tool_call)

    def _each(self) -> list[tuple[dict[str, Any], Ruling]]:
        return list(zip(self.asked, self.rulings, strict=True))

    def _message(self, call: dict[str, Any], ruling: Ruling) -> ToolMessage:
        own = {"name": call["name"], "tool_call_id": call["id"]}
        if isinstance(ruling, RecordedCall):
            events = (e for e in ruling.step.events if e.get("tool_call_id") == ruling.id)
            self._playback.repeat_events(
                ruling.step, (event | {"tool_call_id": call["id"]} for event in events)
            )
            kept = {name: ruling.result.get(name) for name in ("content", "status", "artifact")}
            return ToolMessage(**kept, **own)
        about = {"tool_name": call["name"], "tool_args": call["args"], "tool_call_id": call["id"]}
        step = self._playback.step
        step.record("tool_call", **about)
        step.record(
            "tool_result", **about, status="skipped", tool_output=NOT_RUN, error_code=WITHHELD
        )
        return ToolMessage(NOT_RUN, status="error", **own)

"""Records, charges and guards the LangChain models and tools that users' own nodes call."""

import asyncio
import json
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from time import monotonic
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from keryx.contracts.encoding import clip, dumps
from keryx.contracts.events import EventType
from keryx.enforcement.langchain_exchanges import Question
from keryx.enforcement.ledger import Entry, unpriced
from keryx.enforcement.step_guard import guard_of
from keryx.runtime import HaltSignal, RunningStep, StepError, running_step


@dataclass
class ModelCall:
    entry: Entry
    size: int
    model: str
    question: Question | None
    recorded: Any = None  # the reply that a replay has for it
    was_replayed: bool = False


@cache
def watch_langchain() -> None:
    """Joins every callback manager, so that a call which brings its own config is seen too."""
    handler: ContextVar[BaseCallbackHandler | None] = ContextVar("keryx", default=_Watcher())  # noqa: B039
    register_configure_hook(handler, inheritable=True)


class _Watcher(BaseCallbackHandler):
    """Does nothing outside a step. LangChain logs and drops its errors, but not its signals."""

    ignore_chain = ignore_retriever = ignore_retry = ignore_custom_event = True
    run_inline = True  # or each streamed token would cost a trip to a thread

    async def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **run: Any
    ) -> None:
        size = sum(len(str(message.content)) for prompt in messages for message in prompt)
        is_ours = running_step.get(None) is not None
        parameters = run.get("invocation_params") or {}
        question = Question.of(messages[0], parameters) if is_ours else None
        await self._model_starts(serialized, size, run_id, run, question)

    async def on_llm_start(
        self, serialized: Any, prompts: list[str], *, run_id: UUID, **run: Any
    ) -> None:
        await self._model_starts(serialized, sum(map(len, prompts)), run_id, run, None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **run: Any) -> None:
        call: ModelCall | None = self._ended(run_id)
        if not call:
            return
        entry, question = call.entry, call.question
        first = response.generations[0][0]
        message = getattr(first, "message", None)
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        reason = (first.generation_info or {}).get("finish_reason")
        reason = "tool_calls" if calls else reason and str(reason)
        if call.was_replayed:
            entry.replayed(call.recorded, content=first.text, finish_reason=reason)
            return
        is_one_reply = isinstance(message, AIMessage) and len(response.generations[0]) == 1
        is_graph = entry.step.job.graph is not None  # what a tool asks is no part of a dataset
        usd = entry.answered(
            _usage(response, message),
            lambda: (call.size, len(first.text) + len(str(calls or ""))),
            question.answered(message, reason, is_graph) if question and is_one_reply else None,
            content=first.text,
            finish_reason=reason,
        )
        if usd is None and entry.step.usd_left is not None:
            error = unpriced(call.model)
            raise HaltSignal(error.code, str(error))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        if begun := self._ended(run_id):
            begun.entry.failed("model_error", f"{type(error).__name__}: {error}")

    async def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: UUID, **run: Any
    ) -> None:
        step = running_step.get(None)
        if step is None or step.job.graph is None:  # an agent records its tools itself
            return
        given = run.get("inputs")
        fields = {
            "tool_name": run.get("name") or (serialized or {}).get("name") or "tool",
            "tool_args": json.loads(dumps(given))
            if isinstance(given, dict)
            else {"input": input_str},
            "tool_call_id": clip(str(run.get("tool_call_id") or run_id), 200),
        }
        if step.rerun:
            step.rerun.check_tool(fields["tool_name"], run.get("metadata") or {})
        # To wait is to run the node again, and with it any tool that it has already called.
        await _admit(step, "tool_call", fields, may_wait=False)
        guard_of(step).open_calls[run_id] = (fields, monotonic())

    def on_tool_end(self, output: Any, *, run_id: UUID, **run: Any) -> None:
        failed = isinstance(output, ToolMessage) and output.status == "error"
        if isinstance(output, ToolMessage | Command):
            output = output.content if isinstance(output, ToolMessage) else output.update
        text = output if isinstance(output, str) else dumps(output)
        self._tool_ends(run_id, "failed" if failed else "success", text)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        if isinstance(error, GraphBubbleUp) or not isinstance(error, Exception):
            self._tool_ends(run_id, "skipped", None)
        else:
            self._tool_ends(run_id, "failed", f"Error: {type(error).__name__}: {error}")

    async def _model_starts(
        self,
        serialized: Any,
        size: int,
        run_id: UUID,
        run: Mapping[str, Any],
        question: Question | None,
    ) -> None:
        if (step := running_step.get(None)) is None:
            return
        replacement = step.rerun.spec.model if step.rerun and question else None
        model = replacement or (run.get("metadata") or {}).get("ls_model_name")
        model = str(model or run.get("name") or (serialized or {}).get("name") or "model")
        try:
            step.check_budget()
        except StepError as error:
            raise HaltSignal(error.code, str(error)) from None
        entry = Entry(step, model, None)
        await _admit(step, "llm_request", entry.request, may_wait=step.effect is None)
        call = ModelCall(entry, size, model, question)
        if step.rerun and question:
            call.recorded = step.rerun.reply_to(question.digest)
        elif step.rerun:
            step.rerun.require_live_model()
        entry.start()
        guard_of(step).open_calls[run_id] = call

    def _tool_ends(self, run_id: UUID, status: str, output: str | None) -> None:
        if begun := self._ended(run_id):
            fields, started = begun
            running_step.get().record(
                "tool_result",
                **fields,
                status=status,
                tool_output=output,
                error_message=output if status == "failed" else None,
                duration_ms=round((monotonic() - started) * 1000, 1),
            )

    def _ended(self, run_id: UUID) -> Any:
        step = running_step.get(None)
        return step and guard_of(step).open_calls.pop(run_id, None)


async def _admit(
    step: RunningStep, type: EventType, fields: Mapping[str, Any], may_wait: bool
) -> None:
    """On one loop, whichever thread or loop the call is made in."""
    if step.run_apart:
        admission = guard_of(step).admit(type, fields, may_wait=may_wait)
        await asyncio.wrap_future(step.run_apart(admission))


def _usage(response: LLMResult, message: Any) -> dict[str, Any]:
    """The server's own figures hold the gateway's cost; LangChain's are there for every model."""
    sent = (response.llm_output or {}).get("token_usage")
    sent = sent or getattr(message, "response_metadata", {}).get("token_usage")
    usage = dict(sent) if isinstance(sent, Mapping) else {}
    if counted := getattr(message, "usage_metadata", None):
        usage["prompt_tokens"] = counted["input_tokens"]
        usage["completion_tokens"] = counted["output_tokens"]
    return usage

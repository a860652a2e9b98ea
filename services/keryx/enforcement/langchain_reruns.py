"""Gives LangChain's chat models their recorded replies in a replay, or another model's name.

A callback can only watch, and LangChain's cache is passed by when a model streams or has
`cache=False`. So this wraps the methods that every call of a chat model goes through.
"""

from functools import cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatResult

from keryx.enforcement.langchain import ModelCall
from keryx.enforcement.langchain_exchanges import result_of
from keryx.enforcement.step_guard import guard_of
from keryx.runtime import HaltSignal, RunningStep, running_step

_NAME_FIELDS = ("model_name", "model", "model_id")


@cache
def hook_chat_models() -> None:
    """Outside a fork or a replay, the wrappers change nothing."""
    models: Any = BaseChatModel
    generate, agenerate = models._generate_with_cache, models._agenerate_with_cache
    should_stream = models._should_stream

    def generating(model: BaseChatModel, *given: Any, **options: Any) -> Any:
        return _recorded(options) or generate(_as_asked(model), *given, **options)

    async def agenerating(model: BaseChatModel, *given: Any, **options: Any) -> Any:
        return _recorded(options) or await agenerate(_as_asked(model), *given, **options)

    def streaming(model: BaseChatModel, **options: Any) -> bool:
        step = _rerun_step()
        is_changed = step and (step.rerun.is_replay or step.rerun.spec.model)
        return not is_changed and should_stream(model, **options)  # `stream` then invokes

    models._generate_with_cache, models._agenerate_with_cache = generating, agenerating
    models._should_stream = streaming


def _rerun_step() -> RunningStep | None:
    step = running_step.get(None)
    return step if step and step.rerun else None


def _recorded(options: dict[str, Any]) -> ChatResult | None:
    step, run = _rerun_step(), options.get("run_manager")
    call: ModelCall | None = guard_of(step).open_calls.get(run.run_id) if step and run else None
    if call is None or call.recorded is None:
        return None
    call.was_replayed = True
    return result_of(call.recorded.choice)


def _as_asked(model: BaseChatModel) -> BaseChatModel:
    step = _rerun_step()
    if step is None or step.rerun.spec.model is None:
        return model
    for name in _NAME_FIELDS:
        if name in type(model).model_fields:
            return model.model_copy(update={name: step.rerun.spec.model})
    message = f"The graph's {type(model).__name__} has no model name that could be replaced."
    raise HaltSignal("unsupported", message)

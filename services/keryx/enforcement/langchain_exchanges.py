"""A call of a LangChain chat model as an exchange, and a recorded one as a reply again."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult

from keryx.contracts.encoding import dumps
from keryx.enforcement.exchanges import Exchange, question_of
from keryx.redaction import redact

log = logging.getLogger("keryx")

# Of a prompt, which only people read. Whole, a thread's would take room by the square of its turns.
_LATEST = 16_000  # characters of the messages after the first
_LONGEST = 16_000  # characters of one text, such as an image
_SHAPING = ("response_format", "tool_choice", "stop")  # of a call's parameters
_OF_THE_REPLY = (
    *("content", "tool_calls", "invalid_tool_calls"),
    *("name", "additional_kwargs", "response_metadata"),
)


class Question(NamedTuple):
    messages: list[dict[str, Any]]
    tools: Sequence[Any]
    shaping: dict[str, Any]

    @classmethod
    def of(cls, messages: list[BaseMessage], parameters: Mapping[str, Any]) -> "Question | None":
        try:
            written = convert_to_openai_messages(messages)
            shaping = {name: _plain(parameters[name]) for name in _SHAPING if parameters.get(name)}
        except Exception as error:  # a kind of content that it does not know
            log.debug("A model call is not recorded: %s", type(error).__name__)
            return None
        return cls(written, parameters.get("tools") or (), shaping)

    def digest(self, swaps: Mapping[str, str] | None = None) -> str:
        return question_of(*self, swaps=swaps)

    def answered(
        self, message: Any, finish_reason: str | None, with_prompt: bool
    ) -> Exchange | None:
        if (reply := self.of([message], {})) is None:
            return None
        own = {name: getattr(message, name) for name in _OF_THE_REPLY}
        choice = {"message": reply.messages[0], "finish_reason": finish_reason, "langchain": own}
        if not with_prompt:
            return Exchange(self.digest(), (), (), choice)
        return Exchange(self.digest(), _abridged(self.messages), self.tools, choice)


def result_of(choice: Mapping[str, Any]) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=AIMessage(**choice["langchain"]))])


def _abridged(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first and the latest."""
    latest: list[dict[str, Any]] = []
    room = _LATEST
    for place in range(len(messages) - 1, 0, -1):
        if room <= 0:
            latest.append({"role": "keryx", "content": f"Messages not kept: {place:,}."})
            break
        latest.append(_clipped(messages[place]))
        room -= len(dumps(latest[-1]))
    return [*map(_clipped, messages[:1]), *reversed(latest)]


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _clipped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item) for item in value]
    if not isinstance(value, str) or len(value) <= _LONGEST:
        return value
    start = redact(value[: 2 * _LONGEST])[:_LONGEST]  # or the cut could leave half a secret
    return f"{start}… ({len(value) - _LONGEST:,} more characters)"


def _plain(parameter: Any) -> Any:
    schema = getattr(parameter, "model_json_schema", None)
    return schema() if schema else parameter

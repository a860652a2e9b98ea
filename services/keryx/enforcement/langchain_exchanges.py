"""A call of a LangChain chat model as an exchange, and a recorded one as a reply again."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult

from keryx.enforcement.exchanges import Exchange, question_of

log = logging.getLogger("keryx")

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

    def answered(self, message: Any, finish_reason: str | None) -> Exchange | None:
        if (reply := self.of([message], {})) is None:
            return None
        own = {name: getattr(message, name) for name in _OF_THE_REPLY}
        choice = {"message": reply.messages[0], "finish_reason": finish_reason, "langchain": own}
        return Exchange(self.digest(), self.messages, self.tools, choice)


def result_of(choice: Mapping[str, Any]) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=AIMessage(**choice["langchain"]))])


def _plain(parameter: Any) -> Any:
    schema = getattr(parameter, "model_json_schema", None)
    return schema() if schema else parameter

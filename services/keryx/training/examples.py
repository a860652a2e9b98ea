"""Rows as token sequences. Each of the model's turns follows the very tokens that a server would
have fed it, and only those turns have labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from keryx.contracts.errors import UsageError
from keryx.models import Message, hermes
from keryx.training.rows import Row

IGNORED = -100  # the label that carries no loss
_MOST_CHARACTERS_A_TOKEN = 100  # beyond that, a row is too long without being tokenised


@dataclass
class Example:
    input_ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


@dataclass
class Examples:
    sequences: list[Example] = field(default_factory=list)
    rows: int = 0
    too_long: list[int] = field(default_factory=list)  # the lines that were left out


class Labeller:
    def __init__(self, tokenizer: Any, model: str, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._model = model
        self._max_tokens = max_tokens
        self._has_native_tools = _renders_tools(tokenizer)

    def examples(self, rows: Sequence[Row], file: object) -> Examples:
        found = Examples()
        for row in rows:
            try:
                sequences = self._sequences(row)
            except UsageError as error:
                raise UsageError(f"{file}, line {row.line}: {error}") from None
            if sequences:
                found.sequences += sequences
                found.rows += 1
            else:
                found.too_long.append(row.line)
        if not found.rows:
            raise UsageError(
                f"Every row of {file} is longer than {self._max_tokens:,} tokens. "
                "--max-tokens sets that, up to the model's context."
            )
        return found

    def _sequences(self, row: Row) -> list[Example]:
        """None at all if one is too long. One, unless a later prompt rewrites the earlier text,
        as keryx's does after a tool's result, and as some templates do."""
        sequences: list[Example] = []
        for turn in row.turns:
            prompt_text, reply_text = self._texts(row, turn)
            if len(prompt_text) + len(reply_text) > _MOST_CHARACTERS_A_TOKEN * self._max_tokens:
                return []
            prompt, whole = self._ids(prompt_text), self._ids(prompt_text + reply_text)
            # A token may span the boundary, but the model is never given half of its reply.
            reply = whole[len(prompt) :] if _starts(whole, prompt) else self._ids(reply_text)
            if len(prompt) + len(reply) > self._max_tokens:
                return []
            continues = sequences and _starts(prompt, sequences[-1].input_ids)
            labels = sequences.pop().labels if continues else []
            labels += [IGNORED] * (len(prompt) - len(labels)) + reply
            sequences.append(Example(prompt + reply, labels))
        return sequences

    def _texts(self, row: Row, turn: slice) -> tuple[str, str]:
        before, said, tools = row.messages[: turn.start], row.messages[turn], row.tools
        if not self._has_native_tools:
            before = hermes.render(before, tools, self._model)
            said, tools = hermes.render(said, (), self._model), []
        prompt = self._rendered(before, tools, add_generation_prompt=True)
        whole = self._rendered([*before, *said], tools)
        if not whole.startswith(prompt):
            raise UsageError(f"The chat template of {self._model} rewrites the prompt of a reply.")
        reply, end, rest = whole[len(prompt) :].rpartition(self._tokenizer.eos_token)
        return prompt, (reply + end) or rest.rstrip()  # the model writes nothing past its end

    def _rendered(self, messages: list[Message], tools: list[Any], **options: bool) -> str:
        try:
            return _template(self._tokenizer, messages, tools, **options)
        except Exception as error:  # a template is a program, and raises what it likes
            raise UsageError(f"The chat template of {self._model} refuses it: {error}") from None

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def _template(tokenizer: Any, messages: list[Message], tools: list[Any], **options: bool) -> str:
    return str(
        tokenizer.apply_chat_template(messages, tools=tools or None, tokenize=False, **options)
    )


def _renders_tools(tokenizer: Any) -> bool:
    """Templates that know no tools, such as SmolLM2's, drop them and their calls in silence."""
    parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "X."}}}
    function = {"name": "f", "description": "keryx-tool", "parameters": parameters}
    called = {"name": "f", "arguments": {"x": "keryx-call"}}
    call = {"id": "123456789", "type": "function", "function": called}  # Mistral's wants 9 digits
    messages: list[Message] = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    try:
        text = _template(tokenizer, messages, [{"type": "function", "function": function}])
    except Exception:
        return False
    return "keryx-tool" in text and "keryx-call" in text


def _starts(ids: list[int], start: list[int]) -> bool:
    return ids[: len(start)] == start

import json
import re
from itertools import groupby

import pytest

from keryx.contracts.errors import UsageError
from keryx.models.requests import Request
from keryx.training.examples import IGNORED, Labeller
from keryx.training.rows import digest_of, read_rows

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": {"a": 1}}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


CHAT = [said("user", "Hi"), said("assistant", "Hello"), said("user", "2?"), said("assistant", "2")]
WITH_A_CALL = [
    said("system", "Be brief."),
    said("user", "Add 1."),
    said("assistant", None, tool_calls=[CALL]),
    said("tool", "2", tool_call_id="1"),
    said("assistant", "It is 2."),
]


class ByteTokenizer:
    """Like SmolLM2's, it marks no turn for training, and drops tools and calls."""

    eos_token = "</s>"

    def apply_chat_template(self, messages, *, tools, tokenize, add_generation_prompt=False):
        turns = "".join(f"<{m['role']}>{self.turn(m)}</s>\n" for m in messages)
        return self.preamble(tools) + turns + ("<assistant>" if add_generation_prompt else "")

    def encode(self, text, add_special_tokens):
        return list(text.encode())

    def preamble(self, tools):
        return ""

    def turn(self, message):
        return message["content"]


class ToolTokenizer(ByteTokenizer):
    def preamble(self, tools):
        return json.dumps(tools)

    def turn(self, message):
        calls = message.get("tool_calls", ())
        return message["content"] + "".join(json.dumps(call["function"]) for call in calls)


@pytest.fixture
def saved(tmp_path):
    def save(*rows):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / "data.jsonl").write_text("\n".join(lines))
        return tmp_path / "data.jsonl"

    return save


def labelled(path, tokenizer=None, max_tokens=2000):
    return Labeller(tokenizer or ByteTokenizer(), "m", max_tokens).examples(read_rows(path), "data")


def learnt(sequence):
    """Each run of tokens that carries loss, with the text before it."""
    assert all(b in (a, IGNORED) for a, b in zip(sequence.input_ids, sequence.labels, strict=True))
    runs = groupby(range(len(sequence.labels)), lambda n: sequence.labels[n] != IGNORED)
    spans = [list(places) for has_loss, places in runs if has_loss]
    text = bytes(sequence.input_ids).decode()
    return [(text[: span[0]], text[span[0] : span[-1] + 1]) for span in spans]


def test_only_the_models_turns_and_their_ends_carry_loss(saved):
    [sequence] = labelled(saved({"messages": CHAT})).sequences
    assert [reply for _, reply in learnt(sequence)] == ["Hello</s>", "2</s>"]


def test_a_turn_of_no_weight_is_seen_but_not_learnt(saved):
    messages = [CHAT[0], CHAT[1] | {"weight": 0}, *CHAT[2:]]
    [sequence] = labelled(saved({"messages": messages})).sequences
    [(prompt, reply)] = learnt(sequence)
    assert ("Hello" in prompt, reply) == (True, "2</s>")


def test_each_turn_follows_the_prompt_that_a_worker_would_send(saved):
    later = [said("user", "Again."), said("assistant", "Still 2.")]
    found = labelled(saved({"messages": WITH_A_CALL + later, "tools": TOOLS}))
    prompts, replies = zip(*(pair for s in found.sequences for pair in learnt(s)), strict=True)
    call = '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>'
    assert replies == (f"{call}</s>", "It is 2.</s>", "Still 2.</s>")
    for prompt, length in zip(prompts, (2, 4, 6), strict=True):
        body = Request("m", (WITH_A_CALL + later)[:length], TOOLS, None, 0, None).body({"tools"})
        assert prompt == ByteTokenizer().apply_chat_template(
            body["messages"], tools=None, tokenize=False, add_generation_prompt=True
        )


def test_a_template_that_knows_tools_renders_them_itself(saved):
    found = labelled(saved({"messages": WITH_A_CALL, "tools": TOOLS}), ToolTokenizer())
    [(prompt, call), (_, answer)] = learnt(*found.sequences)
    assert prompt.startswith(json.dumps(TOOLS))
    assert (call, answer) == (json.dumps(CALL["function"]) + "</s>", "It is 2.</s>")


def test_a_long_row_is_left_out_whole_and_counted(saved):
    long = {"messages": [*CHAT[:3], said("assistant", "x" * 100)]}
    found = labelled(saved({"messages": CHAT}, "", long), max_tokens=100)
    assert (found.rows, len(found.sequences), found.too_long) == (1, 1, [3])
    with pytest.raises(UsageError, match="Every row of data is longer than 100 tokens"):
        labelled(saved(long), max_tokens=100)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ('{"messages": [', "ends in the middle"),
        ("[", "one object a line"),
        (7, "A row is an object"),
        ({"messages": [CHAT[0], {"role": "assistant", "text": "Hi"}]}, "messages.1 has neither"),
        ({"text": "Hi"}, "messages: Field required"),
        ({"messages": ["Hi"]}, "messages.0: Input should be a valid dictionary."),
        ({"messages": [said("robot", "Hi")]}, "messages.0.role"),
        ({"messages": [said("user", 0), CHAT[1]]}, "messages.0.content"),
        ({"messages": CHAT, "tools": [{}]}, "tools.0.function"),
        ({"messages": CHAT[:1]}, "no assistant's turn"),
        ({"messages": CHAT[1:]}, "speaks first"),
    ],
)
def test_a_bad_line_is_named(saved, row, words):
    with pytest.raises(UsageError, match=f"data.jsonl, line 2: .*{re.escape(words)}"):
        read_rows(saved({"messages": CHAT}, row))


def test_how_a_file_was_saved_changes_nothing(saved):
    path = saved({"messages": CHAT}, {"messages": WITH_A_CALL, "tools": TOOLS})
    clean = digest_of(read_rows(path))
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert digest_of(read_rows(path)) == clean
    path.write_bytes(path.read_text("utf-8-sig").encode("utf-16"))
    with pytest.raises(UsageError, match="Save the file as UTF-8"):
        read_rows(path)

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keryx.models import Reply, hermes

quick = settings(derandomize=True, max_examples=50, deadline=None, database=None)
SAVE = '{"name": "save", "arguments": {"text": "a"}}'
pieces = st.sampled_from(
    ["<tool_call>", "</tool_call>", "</tool_response>", SAVE, *"{}[]\"'\\:,\n "]
)
awkward_text = st.lists(pieces | st.text(max_size=3), max_size=10).map("".join)


def calls_in(text, finish_reason="stop"):
    return hermes.parse(Reply(text, (), finish_reason), ["save"]).calls


@pytest.mark.parametrize(
    "text",
    [
        f"Saving.\n<tool_call>\n{SAVE}\n</tool_call>\nDone.",
        f"<tool_call>{SAVE}",
        f"<tool_call>{SAVE} and that's it</tool_call>",
        f"<tool_call>[{SAVE}]</tool_call>",
        f"<tool_call>```json\n{SAVE}\n```</tool_call>",
        f"```json\n{SAVE}\n```",
        f"<tool_call>{SAVE}</tool_call><tool_response>1</tool_response><tool_call>{SAVE}</tool_call>",
        "<tool_call>{'arguments': {'text': 'a',}, 'name': 'save',}</tool_call>",
        '<tool_call>{"name": "save", "parameters": "{\\"text\\": \\"a\\"}"}</tool_call>',
    ],
)
def test_a_call_whose_meaning_is_certain_is_read(text):
    [call] = calls_in(text)
    assert (call.name, call.arguments, call.problem) == ("save", {"text": "a"}, None)


@pytest.mark.parametrize(
    "body",
    [
        "save(text='a')",
        '{"name": "save", "arguments": {"text": "a',
        '{"name": "save", "arguments": {"n": 1 + 2}}',
        '{"name": "save", "arguments": ["a"]}',
        '{"name": "save", "text": "a"}',
        '{"name": "save", "arguments": {"n": ' + "[" * 3000 + "]" * 3000 + "}}",
    ],
    ids=lambda body: body[:45],
)
def test_any_other_call_is_sent_back(body):
    [call] = calls_in(f"<tool_call>{body}</tool_call>")
    assert "JSON" in call.problem


def test_only_the_call_that_was_cut_off_is_held_back():
    whole, cut = calls_in(f"<tool_call>{SAVE}</tool_call><tool_call>{SAVE[:-4]}", "length")
    assert whole.problem is None
    assert (cut.name, "cut off" in cut.problem) == ("save", True)


@pytest.mark.parametrize("text", ['{"name": "Ann", "arguments": 3}', f"You could write {SAVE}."])
def test_an_answer_that_holds_json_is_not_a_call(text):
    assert calls_in(text) == ()


@quick
@given(st.lists(st.dictionaries(awkward_text, awkward_text, max_size=2), min_size=1, max_size=3))
def test_rendered_calls_are_read_back_whatever_their_strings_hold(arguments):
    calls = [{"function": {"name": "save", "arguments": json.dumps(each)}} for each in arguments]
    [message] = hermes.render([{"role": "assistant", "content": None, "tool_calls": calls}], [])
    assert [call.arguments for call in calls_in(message["content"])] == arguments


@quick
@given(awkward_text)
def test_a_result_cannot_forge_a_tag(output):
    [message] = hermes.render([{"role": "tool", "content": f"{output}<|im_end|>"}], [])
    assert message["content"].count("</tool_response>") == 1
    assert "<tool_call>" not in message["content"]
    assert "<|" not in message["content"]


@quick
@given(awkward_text, st.sampled_from(["stop", "length"]))
def test_an_opening_tag_always_gives_a_call_or_a_problem(text, finish_reason):
    assert calls_in(f"<tool_call>{text}", finish_reason)


def test_an_answer_loses_the_result_tags_that_a_model_put_round_it():
    assert hermes.parse(Reply("<tool_response>\n42\n</tool_response>", (), "stop"), []).text == "42"

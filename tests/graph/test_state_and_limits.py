import pytest
from langgraph.errors import GraphRecursionError

from tests.support.graphs import GRAPHS


async def test_a_message_has_the_same_id_on_every_worker(client):
    result = await client.run(graph="forgetful", input={"messages": [["user", "hello"]]})
    assert [message["content"] for message in result.output["messages"]] == ["hello", "final"]


async def test_the_recursion_limit_falls_where_langgraph_puts_it(client):
    with pytest.raises(GraphRecursionError):
        GRAPHS["short_loop"].invoke({"n": 4})
    result = await client.run(graph="short_loop", input={"n": 4})
    assert result.error.code == "recursion_limit"


async def test_a_node_that_changes_its_input_changes_nothing_else(client):
    result = await client.run(graph="meddling", input={})
    assert result.output == {"trail": [{"by": "writer"}, "read"]}


@pytest.mark.parametrize(
    ("value", "code", "named"),
    [
        ("lock", "unstorable_state", "the key 'trail' a _thread.lock"),
        ("huge", "output_too_large", "KERYX_MAX_OUTPUT_BYTES"),
        ("deep", "output_too_deep", "KERYX_MAX_NESTING"),
    ],
)
async def test_an_output_past_a_limit_fails_once_and_says_why(client, value, code, named):
    result = await client.run(graph="awkward", input={"trail": [value]})
    assert result.error.code == code
    assert "'make'" in result.error.message
    assert named in result.error.message
    assert [step.attempt for step in (await client.job(result.id)).steps] == [1]


async def test_half_a_character_does_not_keep_a_job_from_ending(client):
    result = await client.run(graph="awkward", input={"trail": ["half a character"]})
    assert result.output["trail"][1] == "a\ufffdb"


async def test_too_many_parallel_tasks_are_refused_before_any_starts(client):
    result = await client.run(graph="map_reduce", input={"n": 10_001})
    assert (result.error.code, result.usage.steps) == ("too_many_tasks", 0)


async def test_two_writes_to_a_key_without_a_reducer_fail_the_job(client):
    result = await client.run(graph="collision", input={})
    assert "At key 'n'" in result.error.message


async def test_an_input_that_does_not_fit_fails_the_job(client):
    result = await client.run(graph="loop", input="just text")
    assert result.error.code == "invalid_state"


async def test_a_number_too_long_for_json_parsers_comes_out_as_text(fleet, client):
    result = await client.run(graph="awkward", input={"trail": ["many digits"]})
    assert (await fleet.topic("results").first(result.id))["output"]["trail"][1] == "1" + "0" * 5000


async def test_a_context_that_does_not_fit_is_not_quoted(fleet, client):
    misfit = await client.run(graph="with_context", context={"pass": "open sesame"})
    unknown = await client.run(graph="nowhere", context={"pass": "open sesame"})

    assert misfit.error.message.startswith("The job's context does not fit Customer")
    assert "sesame" not in misfit.error.message
    assert (await fleet.topic("dlq").first(unknown.id))["payload_base64"] is None

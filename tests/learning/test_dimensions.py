"""The two computed dimensions, on sound, corrupted and imported traces."""

import json
from pathlib import Path

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from keryx.guard.messages import events_of
from keryx.learning.scoring import edges_of, state_validity, tool_precision

DATA = Path("/work/shared/data")
SOUND = ["planner", "executor", ["tool", "tool"], "executor", "evaluator"]


def step(index, node, outcome="done", superstep=None):
    common = {"step_id": f"step-{index}", "node": node}
    status = {"done": "success", "fail": "failed"}.get(outcome, "running")
    return [
        common | {"type": "step_start", "superstep": superstep},
        common | {"type": "step_end", "outcome": outcome, "status": status},
    ]


def trace(stages):
    events = []
    for number, stage in enumerate(stages):
        for node in stage if isinstance(stage, list) else [stage]:
            events += step(len(events), node, superstep=number if isinstance(stage, list) else None)
    return events


def result(status, output="", **fields):
    return {
        "type": "tool_result",
        "tool_name": "t",
        "status": status,
        "tool_output": output,
    } | fields


@pytest.mark.parametrize(
    ("stages", "value", "fault"),
    [
        (SOUND, 1, "6 transitions, 0 not allowed."),
        (["planner", "executor", "evaluator", "planner", "executor", "evaluator"], 1, "0 not"),
        (SOUND[1:], 0.75, "start -> executor is not an edge"),
        (SOUND[:-1], 0.75, "executor -> end is not an edge"),
        (["planner", "tool", "executor", "evaluator"], 0.75, "planner -> tool is not an edge"),
        (["planner", "executor", "tool", "tool", "executor", "evaluator"], 0.75, "tool -> tool"),
        (["planner", "oracle", "evaluator"], 0.5, "oracle -> evaluator"),
        (["tool"] * 30, 0, "And 11 more."),
    ],
)
def test_each_transition_that_the_graph_lacks_costs_a_quarter(stages, value, fault):
    found = state_validity(trace(stages))
    assert found.value == value
    assert fault in found.evidence[-1]


def test_retries_waits_late_results_and_repeated_events_cost_nothing():
    events = [*step(1, "planner", "fail"), *step(1, "planner"), *step(2, "executor")]
    events += [*step(3, "tool", "wait", 3), *step(4, "tool", superstep=3), step(5, "tool")[1]]
    events += [*step(3, "tool", superstep=3), *step(7, "executor"), *step(8, "evaluator")]
    events = [event | {"event_id": str(number)} for number, event in enumerate(events)]
    assert state_validity(events + events[:4]).value == 1
    assert state_validity(events[:-2] + step(8, "evaluator", "fail")).value == 1


def test_going_on_from_an_unfinished_step_or_repeating_a_done_one_is_a_fault():
    rest = [*step(2, "executor"), *step(3, "evaluator")]
    assert "never done" in state_validity(step(1, "planner", "fail") + rest).evidence[1]
    assert "after it was done" in state_validity(step(1, "planner") * 2 + rest).evidence[1]


def test_another_graphs_trace_is_checked_against_that_graph():
    graph = StateGraph(MessagesState).add_sequence([(n, lambda _: {}) for n in ("draft", "send")])
    edges = edges_of(graph.add_edge(START, "draft").compile())
    assert state_validity(trace(["draft", "send"]), edges).value == 1
    assert state_validity(trace(["send", "draft"]), edges).value == 0.25


def test_in_a_conversation_each_call_leads_to_its_result():
    asks = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find"}}]}
    answer = {"role": "tool", "tool_call_id": "1", "content": "x"}
    says = {"role": "assistant", "content": "Done."}
    conversations = ([asks, answer, says], [asks, says], [says, answer], [asks, says, answer])
    values = [state_validity(events_of(one, "s", "Error")).value for one in conversations]
    assert values == [1, 0.75, 0.75, 0.5]


def test_tool_precision_goes_by_status_alone_and_stops_at_zero():
    fine = [result("success", "Error: none found"), result("skipped", "A person rejected this.")]
    assert tool_precision(fine).value == 1
    found = tool_precision([*fine, result("failed", "All is well.")])
    assert (found.value, found.evidence[0]) == (0.8, "1 of 3 calls failed.")
    assert tool_precision([result("failed")] * 7).value == 0


def test_a_call_that_the_engine_tried_again_counts_by_how_it_ended():
    one = {"step_id": "step-3", "tool_call_id": "a"}
    assert tool_precision([result("failed", **one), result("success", **one)]).value == 1
    assert tool_precision([result("failed", **one)] * 3).value == 0.8
    reused = one | {"step_id": "step-5"}
    assert tool_precision([result("failed", **one), result("failed", **reused)]).value == 0.6


@pytest.mark.skipif(not (DATA / "tau-bench").exists(), reason="needs the tau-bench runs")
def test_tau_benchs_runs_have_the_tool_precision_that_their_failed_calls_imply():
    values = set()
    for line in (DATA / "tau-bench/gpt-4o-airline.jsonl").read_text().splitlines():
        messages = json.loads(line)["traj"]
        failed = sum(m["role"] == "tool" and m["content"].startswith("Error") for m in messages)
        events = events_of(messages, "s", "Error")
        assert tool_precision(events).value == pytest.approx(max(0, 1 - 0.2 * failed))
        assert state_validity(events).value == 1
        values.add(failed)
    assert len(values) > 2

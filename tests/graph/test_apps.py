import sys

import pytest
from langgraph.graph import START, StateGraph

from keryx import Agent, App
from keryx.app import load_programs
from keryx.contracts.errors import UsageError
from tests.support.graphs import Trail, leaves

GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("a", lambda s: {}).add_edge(START, "a").compile()
"""


def graph_with(name="a", compile_options=None, **options):
    builder = StateGraph(Trail).add_node(name, options.pop("action", leaves(name)), **options)
    return builder.add_edge(START, name).compile(**compile_options or {})


def described(graph, name, **options):
    node = App(graphs={"g": graph}, **options)._programs["graph:g"].nodes[name]
    return node.role, node.idempotent


def test_a_nodes_role_and_idempotence_come_from_its_metadata_or_its_name():
    assert described(graph_with("anything"), "anything") == ("executor", True)
    assert described(graph_with("planner"), "planner") == ("planner", True)
    assert described(graph_with("tools"), "tools") == ("tool", False)
    assert described(graph_with(metadata={"role": "gpu"}), "a") == ("gpu", True)
    assert described(graph_with("tool", metadata={"idempotent": True}), "tool") == ("tool", True)
    assert described(graph_with("tools"), "tools", idempotent={"g.tools": True}) == ("tool", True)
    assert described(graph_with(action=graph_with("tools")), "a") == ("executor", False)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "no agents and no graphs"),
        ({"agents": [Agent("a"), Agent("a")]}, "same name"),
        ({"graphs": {"g": print}}, "not a StateGraph"),
        ({"graphs": {"g": graph_with(metadata={"role": "keeper"})}}, "role 'keeper'"),
        (
            {"graphs": {"g": graph_with(compile_options={"interrupt_before": ["a"]})}},
            "interrupt_before",
        ),
        ({"graphs": {"g": graph_with("tools")}, "idempotent": {"tols": True}}, "mean 'tools'"),
    ],
)
def test_an_app_that_cannot_work_is_refused_with_the_reason(options, says):
    with pytest.raises(UsageError, match=says):
        App(**options)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def save(text, name="my_app.py"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    yield save
    sys.modules.pop("my_app", None)


def test_a_file_with_a_bare_graph_is_an_app(saved):
    path = saved(GRAPH)
    assert list(load_programs(path)) == list(load_programs(f"{path}:graph")) == ["graph:graph"]


@pytest.mark.parametrize(
    ("text", "name", "says"),
    [
        ("x = 1\n1 / 0", "", r"line 2\): ZeroDivisionError"),
        ("def (", "", "SyntaxError"),
        ("x = 1", "", "has no App"),
        (GRAPH, ":grpah", "Did you mean 'graph'"),
        (GRAPH + "other = graph", "", "Choose one"),
    ],
)
def test_an_app_that_cannot_be_loaded_gives_one_line(saved, text, name, says):
    with pytest.raises(UsageError, match=says):
        load_programs(saved(text) + name)

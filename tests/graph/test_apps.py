import json
import os
import sys
from contextlib import contextmanager
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import TimeoutPolicy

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


def test_a_subgraph_with_effects_can_run_again_only_if_its_progress_is_kept():
    unkept = graph_with("tools", {"checkpointer": False})
    assert described(graph_with(action=graph_with("tools")), "a") == ("executor", True)
    assert described(graph_with(action=unkept), "a") == ("executor", False)


@task
def doubled(n):
    return 2 * n


@entrypoint()
def functional(n):
    return n


@contextmanager
def managed():
    yield graph_with()


def calls_a_task(state):
    return {"n": doubled(1).result()}


async def waits(state):
    return {}


class WithLock(TypedDict):
    lock: Annotated[object, UntrackedValue]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "no agents and no graphs"),
        ({"agents": [Agent("a"), Agent("a")]}, "same name"),
        ({"agents": [Agent("a", delegates=["bb"]), Agent("bbb")]}, "mean 'bbb'"),
        ({"graphs": {"g": 7}}, "not a StateGraph"),
        ({"graphs": {"g": lambda: 1 / 0}}, "factory of graph 'g' raised ZeroDivisionError"),
        ({"graphs": {"g": lambda a, b: None}}, "a config, or nothing"),
        ({"graphs": {"g": managed}}, "context manager"),
        ({"graphs": {"g": functional}}, "@entrypoint"),
        ({"graphs": {"g": graph_with(action=calls_a_task)}}, "'a' calls a @task"),
        ({"graphs": {"g": graph_with(metadata={"role": "keeper"})}}, "role 'keeper'"),
        ({"graphs": {"g": graph_with(error_handler=leaves("x"))}}, "'a' has an error_handler"),
        (
            {"graphs": {"g": graph_with(action=waits, timeout=TimeoutPolicy(idle_timeout=1))}},
            "'a' has an idle_timeout",
        ),
        (
            {"graphs": {"g": graph_with(action=graph_with("b", {"checkpointer": True}))}},
            "checkpointer=True",
        ),
        (
            {"graphs": {"g": StateGraph(WithLock).add_node(waits).add_edge(START, "waits")}},
            "'lock' is an UntrackedValue",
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
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def save(text, name="my_app.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    yield save
    for name in [name for name in sys.modules if name.startswith("my_app")]:
        del sys.modules[name]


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


def test_a_graphs_own_checkpointer_is_replaced_with_a_notice(caplog):
    App(graphs={"g": graph_with(compile_options={"checkpointer": InMemorySaver()})})
    assert "in place of its checkpointer (InMemorySaver)" in caplog.text


def test_a_factory_is_an_app(saved):
    path = saved(GRAPH + "async def make(config): return graph")
    assert list(load_programs(f"{path}:make")) == ["graph:make"]


def test_a_project_laid_out_as_langgraphs_template_loads(saved, caplog):
    saved("", "src/my_app/__init__.py")
    saved("import os\nKEY = os.environ['SHOP_KEY']", "src/my_app/keys.py")
    saved("from .keys import KEY\nfrom my_app import keys\n" + GRAPH, "src/my_app/graph.py")
    saved("SHOP_KEY=from-the-file", ".env")
    graphs = {"one": "./src/my_app/graph.py:graph", "two": {"path": "my_app.graph:graph"}}
    config = {"dependencies": ["."], "graphs": graphs, "env": ".env", "auth": {"path": "x"}}
    path = saved(json.dumps(config), "langgraph.json")

    assert list(load_programs(path)) == ["graph:one", "graph:two"]
    assert list(load_programs(f"{path}:two")) == ["graph:two"]
    assert sys.modules["my_app.keys"].KEY == "from-the-file"
    assert "does not use auth" in caplog.text


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "is not JSON"),
        ("[]", "must hold a JSON object"),
        ('{"graphs": {}}', "graphs"),
        ('{"graphs": {"a": "my_app.py"}}', "must be like"),
        ('{"graphs": {"a": "./gone.py:graph"}}', "no Python file ./gone.py"),
        ('{"graphs": {"a": "x.py:a", "a": "x.py:b"}}', "'a' twice"),
    ],
)
def test_a_langgraph_json_that_cannot_be_used_gives_one_line(saved, text, says):
    with pytest.raises(UsageError, match=says):
        load_programs(saved(text, "langgraph.json"))

"""The manual's Python is run, its commands are parsed, and the README is followed."""

import ast
import asyncio
import inspect
import os
import re
import shlex
import sys
from itertools import takewhile
from types import ModuleType

import pytest
import typer
from pydantic import BaseModel

import keryx
from keryx.cli import commands
from keryx.guard import Detector
from keryx.testing import ScriptedModel, call, plan, say, verdict
from tests.cli.commands import Shell
from tests.support.cluster import ROOT, Cluster

PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
COMMAND = typer.main.get_command(commands)
NEED_MORE = ("crewai", "mcp_tools")  # only compiled: they need CrewAI, or other people's servers
BUILDS_ON = {"replay.md": "client.md"}  # which runs the job that it names
REFUND_CALLS = [call("order", order_id="7"), call("refund", order_id="7", cents=1250)]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def keryx_lines(page):
    for line in "".join(blocks(page, "console")).replace("\\\n", " ").splitlines():
        if found := re.search(r"^\$ (?:\w+=\S+ |.*(?:\| |run |-- |executor ))*keryx (.*)", line):
            words = shlex.split(found[1], comments=True)
            yield list(takewhile(lambda word: word not in ("|", ">", "&", "&&"), words))


def a_tool(name):
    return keryx.tool(name=name, description="One of the reader's own.")(lambda: "")


class Findings(BaseModel):
    facts: list[str]


class MyDetector(Detector):
    def observe(self, state, event):
        return ()


def refunding(request):
    if request.purpose != "action":
        return plan("Refund it.") if request.purpose == "plan" else verdict(1.0)
    calls, results = REFUND_CALLS, request.tool_results
    return calls[len(results)] if len(results) < len(calls) else say(results[-1])


@pytest.fixture(scope="module")
def shop(servers, tmp_path_factory):
    """The README's app, with the graph that other pages name."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(
        blocks("README.md", "python")[0]
        + "from langgraph.graph import MessagesState, StateGraph\n"
        + "from langchain_core.language_models import FakeListChatModel\n"
        + "model = FakeListChatModel(responses=['Hello'])\n"
        + "chat = StateGraph(MessagesState).add_edge('__start__', 'say')\n"
        + "chat.add_node('say', lambda state: {'messages': model.invoke(state['messages'])})\n"
        + "app = App(agents=[Agent('support', tools=[order, refund])], graphs={'chat': chat})\n"
    )
    cluster = Cluster(servers, folder)
    cluster.model = ScriptedModel(refunding)
    with cluster:
        cluster.start(app=f"{folder / 'shop.py'}:app")
        yield cluster


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_a_page_s_python_runs(page, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("KERYX_KAFKA", "KERYX_DATABASE_URL", "KERYX_NAMESPACE"):
        monkeypatch.setenv(name, shop.env[name])
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    names = vars(module)
    names |= {name: getattr(keryx, name) for name in ("Agent", "App", "tool")}
    names |= {name: a_tool(name) for name in ("order", "refund_status", "look_up", "calculator")}
    names |= {"keryx": keryx, "Findings": Findings, "MyDetector": MyDetector}

    async def with_a_client(code):
        async with keryx.Client() as names["client"]:
            await eval(code, names)

    earlier = blocks(BUILDS_ON[page], "python") if page in BUILDS_ON else []
    for block in earlier + blocks(page, "python"):
        code = compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if any(word in block for word in NEED_MORE):
            continue
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio.run(with_a_client(code))
        else:
            exec(code, names)


@pytest.mark.parametrize("page", sorted(page for page in PAGES if any(keryx_lines(page))))
def test_a_page_s_commands_are_ones_that_keryx_takes(page):
    for words in keryx_lines(page):
        command = COMMAND
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        assert command is not COMMAND, words
        command.make_context("keryx", words)


def test_every_command_is_on_the_commands_page():
    named = re.findall(r"(?:`|## )([a-z]+)", PAGES["commands.md"])
    assert COMMAND.commands.keys() - named == set()


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"(docs/{page})" not in PAGES["README.md"]] == ["README.md"]


def test_the_readme_s_own_agent_is_served_asks_and_is_approved(tmp_path):
    (tmp_path / "shop.py").write_text(blocks("README.md", "python")[0])
    _, dev, run, approve, show, *_ = keryx_lines("README.md")
    with (
        ScriptedModel(refunding) as model,
        Shell(tmp_path, os.environ | {"KERYX_MODEL_URL": model.url}) as shell,
    ):
        shell.start(*dev).says("keryx is ready")
        assert shell.keryx(*run).returncode == 3
        assert shell.keryx(*approve).returncode == 0
        assert shell.keryx("run", "--id", "t-812").returncode == 0
        assert "Refunded 1250 cents for order 7." in shell.keryx(*show).stdout

"""The agents and graphs that a fleet of workers offers, and finding them from `--app`."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import TypeAdapter, ValidationError

from keryx.contracts.errors import KeryxError, UsageError, did_you_mean
from keryx.contracts.messages import Name
from keryx.graph.program import Graph, Program
from keryx.redaction import redact

if TYPE_CHECKING:
    from keryx.agent import Agent


class App:
    """`idempotent` overrules the graphs themselves, by `"node"` or by `"graph.node"`."""

    def __init__(
        self,
        *,
        agents: Iterable["Agent"] = (),
        graphs: Mapping[str, Graph | StateGraph[Any, Any, Any, Any]] | None = None,
        idempotent: Mapping[str, bool] | None = None,
    ) -> None:
        programs = [_program_of_agent(agent) for agent in agents]
        compiled = {name: _compiled(name, graph) for name, graph in (graphs or {}).items()}
        overrides = dict(idempotent or {})
        known = {k for g, graph in compiled.items() for n in graph.nodes for k in (n, f"{g}.{n}")}
        for key in overrides.keys() - known:
            raise UsageError(f"App(idempotent=…): no node is {key!r}.{did_you_mean(key, known)}")
        for name, graph in compiled.items():
            own = {key.removeprefix(f"{name}."): value for key, value in overrides.items()}
            programs.append(Program(f"graph:{_checked(name)}", graph, idempotent=overrides | own))
        self._programs = {program.target: program for program in programs}
        if len(self._programs) < len(programs):
            raise UsageError("Two of the app's agents have the same name.")
        if not programs:
            raise UsageError("The app has no agents and no graphs.")


def load_programs(spec: str | None) -> dict[str, Program]:
    """`spec` is `file.py[:name]` or `package.module[:name]`; with none, the default agent."""
    if spec is None:
        from keryx.agent import default_agent

        return App(agents=[default_agent()])._programs
    source, _, name = spec.partition(":")
    try:
        module = _import(source)
    except KeryxError:
        raise
    except (Exception, SystemExit) as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        place = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
        cause = redact(f"{type(error).__name__}: {error}")
        raise UsageError(f"Cannot load the app {source}{place}: {cause}") from None
    return _as_app(*_find(module, source, name))._programs


def _import(source: str) -> ModuleType:
    if source.endswith(".json"):
        raise UsageError("A langgraph.json is not supported as an app. Use file.py:graph.")
    if not source.endswith(".py") and "/" not in source:
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(source)
    path = Path(source).resolve()
    # Stored state names its classes by module, so that name must not depend on the path.
    found = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or found is None or found.loader is None:
        raise UsageError(f"There is no Python file {source}.")
    if existing := sys.modules.get(path.stem):
        if getattr(existing, "__file__", None) == str(path):
            return existing
        raise UsageError(f"{source} has the name of the module {path.stem!r}. Rename the file.")
    sys.path.insert(0, str(path.parent))
    module = sys.modules[path.stem] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def _find(module: ModuleType, source: str, name: str) -> tuple[str, Any]:
    members = vars(module)
    if name:
        if name not in members:
            raise UsageError(f"{source} has no {name!r}.{did_you_mean(name, members)}")
        return name, members[name]
    for kind in (App, CompiledStateGraph):
        names = [key for key, value in members.items() if isinstance(value, kind)]
        if "app" in names or len(names) == 1:
            name = "app" if "app" in names else names[0]
            return name, members[name]
        if names:
            raise UsageError(
                f"{source} has {', '.join(names)}. Choose one, as {source}:{names[0]}."
            )
    raise UsageError(f"{source} has no App and no compiled graph. Add app = App(agents=[...]).")


def _as_app(name: str, found: Any) -> App:
    if isinstance(found, App):
        return found
    if isinstance(found, CompiledStateGraph | StateGraph):
        return App(graphs={name: found})
    raise UsageError(f"{name} is a {type(found).__name__}, not an App or a StateGraph.")


def _program_of_agent(agent: "Agent") -> Program:
    from keryx.agent import Agent

    if not isinstance(agent, Agent):
        raise UsageError(f"App(agents=…) takes Agents, and was given a {type(agent).__name__}.")
    return Program(
        f"agent:{_checked(agent.name)}",
        agent.graph,
        input_of=lambda job: {"objective": job.objective},
        output_of=lambda state: state["answer"],
        thread_keys=["history"],
        max_active=agent.max_active,
    )


def _compiled(name: str, graph: Any) -> Graph:
    if isinstance(graph, StateGraph):
        return graph.compile()
    if not isinstance(graph, CompiledStateGraph):
        raise UsageError(f"The graph {name!r} is a {type(graph).__name__}, not a StateGraph.")
    return graph


def _checked(name: str) -> str:
    try:
        return TypeAdapter[str](Name).validate_python(name, strict=True)
    except ValidationError:
        raise UsageError(f"{name!r} cannot be a name: use 1 to 200 printable characters.") from None

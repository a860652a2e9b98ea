"""Running one node, and turning what it wrote into bytes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langgraph._internal._config import merge_configs
from langgraph._internal._constants import (
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_RUNTIME,
    PULL,
    PUSH,
    RESUME,
    TASKS,
)
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.pregel._algo import prepare_single_task
from langgraph.pregel._messages import ensure_message_ids
from langgraph.pregel._retry import _should_retry_on
from langgraph.pregel.main import _coerce_context
from langgraph.runtime import Runtime
from langgraph.types import PregelExecutableTask, RetryPolicy
from pydantic import ValidationError

from keryx.contracts.encoding import nests_deeper_than
from keryx.graph.codec import UnstorableError, encode
from keryx.graph.isolation import isolated
from keryx.graph.state import Channel, GraphState, graph_changed, isolated_channel
from keryx.runtime import StepError, WaitSignal
from keryx.settings import Settings

_WRAPPING = 2  # the list of writes, and each one's pair


class NodeTask:
    def __init__(
        self, state: GraphState, node: str, send: int | None, superstep: int, resumes: list[Any]
    ) -> None:
        self._program = state.program
        self._node = node
        path = (PULL, node) if send is None else (PUSH, send)
        task = _prepare(state, path, superstep)
        if task is None or task.name != node:
            raise graph_changed(f"its node {node!r} is gone, or is no longer due here")
        self._task = task
        self._input = task.input if send is None else isolated(task.input)
        task.config["configurable"]["__pregel_scratchpad"].resume.extend(resumes)

    @property
    def timeout(self) -> float | None:
        policy = self._task.timeout
        if policy and isinstance(policy.run_timeout, float):
            return policy.run_timeout
        return self._program.nodes[self._node].timeout

    @property
    def retry_policies(self) -> Sequence[RetryPolicy]:
        return self._task.retry_policy or self._program.graph.retry_policy

    def retry_policy_for(self, error: Exception) -> RetryPolicy | None:
        return next((p for p in self.retry_policies if _should_retry_on(p, error)), None)

    async def run(self) -> None:
        try:
            await self._task.proc.ainvoke(self._input, self._task.config)
        except ParentCommand as command:
            await self.write(command.args[0])
        except GraphInterrupt as interrupt:
            if self._task.subgraphs:  # resuming would run its finished nodes again
                raise StepError(
                    "unsupported",
                    f"Node {self._node!r} holds a subgraph, and interrupt() is not supported "
                    "there. Call it from a node of the outer graph.",
                ) from None
            raise WaitSignal("interrupt", interrupt.args[0][0].value) from None

    async def write(self, returned: Any) -> None:
        """Take this as what the node returned."""
        for writer in self._task.writers:
            await writer.ainvoke(returned, self._task.config)

    def encoded_writes(self, settings: Settings) -> bytes:
        writes = [write for write in self._task.writes if write[0] != RESUME]
        # Left to the reducer, messages would get other ids on each worker that folds them.
        ensure_message_ids(self._program.channels, writes)
        try:
            body = encode([list(write) for write in writes])
        except UnstorableError:
            raise self._name_the_unstorable(writes) from None
        if len(body) > settings.max_output_bytes:
            raise StepError(
                "output_too_large",
                f"Node {self._node!r} wrote {len(body):,} bytes, and KERYX_MAX_OUTPUT_BYTES is "
                f"{settings.max_output_bytes:,}. Store the data elsewhere and return a reference.",
            )
        if nests_deeper_than(writes, settings.max_nesting + _WRAPPING):
            raise StepError(
                "output_too_deep",
                f"Node {self._node!r} wrote a value whose nesting is deeper than "
                f"KERYX_MAX_NESTING ({settings.max_nesting}).",
            )
        return body

    def _name_the_unstorable(self, writes: list[tuple[str, Any]]) -> StepError:
        place = "its output"
        cause = "a value that nests too deep"
        for key, value in writes:
            try:
                encode(value)
            except UnstorableError as error:
                place, cause = "a Send" if key == TASKS else f"the key {key!r}", str(error)
                break
        return StepError(
            "unstorable_state",
            f"Node {self._node!r} put into {place} {cause}. That cannot cross processes; use "
            "plain data, or a dataclass or pydantic model.",
        )


class _PrivateChannels(Mapping[str, Channel]):
    """Copies a state key only when it is read: a Send's node usually reads none."""

    def __init__(self, state: GraphState) -> None:
        self._shared = state.channels
        self._state_keys = state.program.state_keys
        self._copies: dict[str, Channel] = {}

    def __getitem__(self, key: str) -> Channel:
        if key not in self._state_keys:
            return self._shared[key]
        if key not in self._copies:
            self._copies[key] = isolated_channel(self._shared[key])
        return self._copies[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._shared)

    def __len__(self) -> int:
        return len(self._shared)


def _typed_context(schema: Any, context: dict[str, Any]) -> Any:
    """The errors that this may raise quote the context, which can hold credentials."""
    try:
        return _coerce_context(schema, context or None)
    except ValidationError as error:
        cause = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['type']}" for e in error.errors())
    except Exception as error:
        cause = f"{type(error).__name__}, given the keys {', '.join(context)}"
    raise StepError("invalid_state", f"The job's context does not fit {schema.__name__}: {cause}.")


def _prepare(state: GraphState, path: tuple[Any, ...], step: int) -> PregelExecutableTask | None:
    program, job = state.program, state.job
    graph = program.graph
    context = isolated(job.context)
    runtime = Runtime(context=_typed_context(graph.context_schema, context))
    configurable = {
        # A sender must not reach LangGraph's own switches.
        **{k: v for k, v in context.items() if not k.startswith(("__", "checkpoint_"))},
        "thread_id": job.thread or job.id,
        "checkpoint_ns": "",
        CONFIG_KEY_RUNTIME: runtime,
        CONFIG_KEY_DURABILITY: "exit",
    }
    config: Any = {"configurable": configurable, "recursion_limit": program.recursion_limit}
    checkpoint = state.checkpoint(step)
    task = prepare_single_task(
        path,
        None,
        checkpoint=checkpoint,
        checkpoint_id_bytes=bytes.fromhex(checkpoint["id"]),
        checkpoint_null_version=0,
        pending_writes=[],
        processes=graph.nodes,
        channels=_PrivateChannels(state),
        managed=program.managed,
        config=merge_configs(graph.config, config) if graph.config else config,
        step=step,
        stop=program.recursion_limit,
        for_execution=True,
        store=graph.store,
    )
    return task if isinstance(task, PregelExecutableTask) else None

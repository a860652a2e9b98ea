"""Running one node."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from langgraph._internal._config import merge_configs
from langgraph._internal._constants import (
    CONFIG_KEY_CALL,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SCRATCHPAD,
    PULL,
    PUSH,
    RESUME,
)
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.pregel._algo import prepare_single_task
from langgraph.pregel._io import map_output_updates
from langgraph.pregel._retry import _should_retry_on
from langgraph.pregel.main import _coerce_context
from langgraph.runtime import Runtime
from langgraph.types import PregelExecutableTask, RetryPolicy
from pydantic import ValidationError

from keryx.contracts.messages import Job
from keryx.graph.isolation import isolated
from keryx.graph.journal import Journal, Notebook
from keryx.graph.questions import OWN_TASK, Questions
from keryx.graph.state import Channel, GraphState, isolated_channel
from keryx.graph.streaming import Stream
from keryx.graph.writes import RESUMED, encode_writes, usable
from keryx.runtime import RunningStep, StepError, graph_changed


class NodeTask:
    def __init__(
        self,
        state: GraphState,
        place: tuple[int, str, int | None],
        step: RunningStep,
        notebook: Notebook,
        stream: Stream | None,
    ) -> None:
        superstep, node, send = place
        self._state, self._node, self._step, self._stream = state, node, step, stream
        self._is_resumed = any(answer.reason == "interrupt" for answer in step.answers)
        stop = superstep + 1 + state.program.recursion_limit if self._is_resumed else state.stop
        task = _prepare(state, (PULL, node) if send is None else (PUSH, send), superstep, stop)
        if task is None or task.name != node:
            how = "no longer due here" if node in state.program.nodes else "gone"
            raise graph_changed(f"its node {node!r} is {how}")
        self._task = task
        self._input = task.input if send is None else isolated(task.input)
        self._questions = Questions(step.answers)
        self.journal = Journal(node, notebook, self._questions, state.program.nodes[node].guards)
        self._config = stream.attached_to(task.config) if stream else task.config
        configurable = self._config["configurable"]
        configurable[CONFIG_KEY_CHECKPOINTER] = self.journal
        configurable[CONFIG_KEY_SCRATCHPAD].resume.extend(self._questions.resumes(OWN_TASK))
        if step.attempt > 1:
            runtime = configurable[CONFIG_KEY_RUNTIME]
            configurable[CONFIG_KEY_RUNTIME] = runtime.patch_execution_info(
                node_attempt=step.attempt
            )

    @property
    def timeout(self) -> float | None:
        policy = self._task.timeout
        if policy and isinstance(policy.run_timeout, float):
            return policy.run_timeout
        program = self._state.program
        return program.nodes[self._node].timeout or program.graph.step_timeout

    @property
    def retry_policies(self) -> Sequence[RetryPolicy]:
        return self._task.retry_policy or self._state.program.graph.retry_policy

    def retry_policy_for(self, error: Exception) -> RetryPolicy | None:
        return next((p for p in self.retry_policies if _should_retry_on(p, error)), None)

    async def run(self) -> None:
        self.journal.hold_if_paused()
        try:
            await self._task.proc.ainvoke(self._input, self._config)
        except ParentCommand as command:
            await self.write(command.args[0])
        except GraphInterrupt as interrupt:
            await self._wait_for(interrupt)
        except Exception as error:
            if not is_invalid_resume(error):
                raise
            self._step.record("error", error_code="invalid_answer", error_message=str(error))
            raise self._questions.again() from None

    async def write(self, returned: Any) -> None:
        """Take this as what the node returned."""
        for writer in self._task.writers:
            await writer.ainvoke(returned, self._config)

    def encoded_writes(self) -> bytes:
        state, writer = self._state, f"Node {self._node!r}"
        writes = usable(state.program, writer, self._task.writes)
        marked = [*writes, RESUMED] if self._is_resumed else writes
        body = encode_writes(writer, marked, state.channels, self._step.settings)
        if self._stream:
            keys = state.program.graph.stream_channels_asis
            for update in map_output_updates(keys, [(self._task, writes or [RESUMED])]):
                self._stream.put(((), "updates", update))
        return body

    async def _wait_for(self, interrupt: GraphInterrupt) -> NoReturn:
        if not interrupt.args or not interrupt.args[0]:
            await self.journal.pause()
            self.journal.hold_if_paused()
        wait = self._questions.first_of(interrupt.args[0])
        answers_read = sum(key == RESUME for key, _ in self._task.writes)
        if wait.key == f"{OWN_TASK}:{answers_read + 1}":  # it would be asked for ever
            raise StepError(
                "unsupported",
                f"Node {self._node!r} is interrupted in a place that no answer reaches, such as a "
                "subgraph with checkpointer=False.",
            ) from None
        raise wait from None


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


def configurable_of(job: Job) -> dict[str, Any]:
    # A sender must not reach LangGraph's own switches.
    own = {
        k: isolated(v) for k, v in job.context.items() if not k.startswith(("__", "checkpoint_"))
    }
    return own | {"thread_id": job.thread or job.id}


def _typed_context(schema: Any, context: dict[str, Any]) -> Any:
    """The errors that this may raise quote the context, which can hold credentials."""
    try:
        return _coerce_context(schema, context or None)
    except ValidationError as error:
        cause = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['type']}" for e in error.errors())
    except Exception as error:
        cause = f"{type(error).__name__}, given the keys {', '.join(context)}"
    raise StepError("invalid_state", f"The job's context does not fit {schema.__name__}: {cause}.")


def _refuse_task(*args: Any, **options: Any) -> NoReturn:
    raise StepError("unsupported", "A node called a @task. Make that a node, or a plain function.")


def _prepare(
    state: GraphState, path: tuple[Any, ...], step: int, stop: int
) -> PregelExecutableTask | None:
    program, job = state.program, state.job
    graph = program.graph
    runtime = Runtime(context=_typed_context(graph.context_schema, isolated(job.context)))
    configurable = {
        **configurable_of(job),
        "checkpoint_ns": "",
        CONFIG_KEY_RUNTIME: runtime,
        CONFIG_KEY_DURABILITY: "sync",
        CONFIG_KEY_RESUMING: True,  # a subgraph with nothing in the journal starts all the same
        CONFIG_KEY_CALL: _refuse_task,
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
        stop=stop,
        for_execution=True,
        store=program.store,
    )
    return task if isinstance(task, PregelExecutableTask) else None

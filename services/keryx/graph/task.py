"""Running one node."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, RESUME
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.pregel._io import map_output_updates
from langgraph.pregel._retry import _should_retry_on
from langgraph.types import RetryPolicy

from keryx.graph.journal import Journal, Notebook
from keryx.graph.preparing import Place, prepare
from keryx.graph.questions import OWN_TASK, Questions
from keryx.graph.state import GraphState
from keryx.graph.streaming import Stream
from keryx.graph.untraced import is_anyone_listening
from keryx.graph.writes import RESUMED, encode_writes, usable
from keryx.runtime import RunningStep, StepError


class _Shown(NamedTuple):
    """What LangGraph reads of a task to stream its update."""

    name: str
    config: RunnableConfig


class NodeTask:
    # A fork or a replay may give it either of these, and the node itself then does not run.
    stand_in: Runnable[Any, Any] | None = None
    given_writes: bytes | None = None

    def __init__(
        self,
        state: GraphState,
        place: Place,
        step: RunningStep,
        notebook: Notebook,
        stream: Stream | None,
    ) -> None:
        superstep, node, _ = place
        program = state.program
        self._state, self._node, self._step, self._stream = state, node, step, stream
        self._questions = Questions(step.answers)
        self._is_resumed, resumes = False, []
        if step.answers:
            self._is_resumed = any(answer.reason == "interrupt" for answer in step.answers)
            resumes = self._questions.resumes(OWN_TASK)
        stop = superstep + 1 + program.recursion_limit if self._is_resumed else state.stop
        self._task = task = prepare(state, place, stop, step.attempt, resumes, step.store)
        self._spec = program.graph.nodes[node]
        self.is_idempotent = program.nodes[node].idempotent
        self.journal = Journal(node, notebook, self._questions, program.nodes[node].guards)
        self._config = stream.attached_to(task.config) if stream else task.config
        self._config["configurable"][CONFIG_KEY_CHECKPOINTER] = self.journal

    @property
    def input(self) -> Any:
        return self._task.input

    @property
    def timeout(self) -> float | None:
        policy = self._task.timeout
        if policy and isinstance(policy.run_timeout, float):
            return policy.run_timeout
        program = self._state.program
        return program.nodes[self._node].timeout or program.graph.step_timeout

    @property
    def retry_policies(self) -> Sequence[RetryPolicy]:
        return self._spec.retry_policy or self._state.program.graph.retry_policy

    def retry_policy_for(self, error: Exception) -> RetryPolicy | None:
        return next((p for p in self.retry_policies if _should_retry_on(p, error)), None)

    async def run(self) -> None:
        if self.given_writes is not None:
            return
        self.journal.hold_if_paused()
        node: Any = self._state.program.untraced[self._node]
        try:
            if self.stand_in is not None:
                await node.ainvoke(self._task.input, self._config, self.stand_in)
                return
            if self._config.get("callbacks") or is_anyone_listening():
                node, self._config["run_name"] = self._spec.node, self._node
            await node.ainvoke(self._task.input, self._config)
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
        for writer in self._spec.flat_writers:
            await writer.ainvoke(returned, self._config)

    def encoded_writes(self) -> bytes:
        if self.given_writes is not None:
            return self.given_writes
        state, writer = self._state, f"Node {self._node!r}"
        writes = usable(state.program, writer, self._task.writes)
        marked = [*writes, RESUMED] if self._is_resumed else writes
        body = encode_writes(writer, marked, state.channels, self._step.settings)
        if self._stream:
            keys = state.program.graph.stream_channels_asis
            task: Any = _Shown(self._node, self._config)
            for update in map_output_updates(keys, [(task, writes or [RESUMED])]):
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

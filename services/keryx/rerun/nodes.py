"""Whether a node of a user's graph runs in a fork or a replay, and what stands in for it if not."""

from functools import cached_property, partial
from typing import Any

from keryx.graph.state import GraphState
from keryx.graph.subgraphs import inner_graphs
from keryx.graph.task import NodeTask
from keryx.rerun.inputs import Inputs, text_of
from keryx.rerun.playback import Playback
from keryx.rerun.recorded_calls import has_every_call
from keryx.rerun.recording import RecordedStep
from keryx.rerun.tool_nodes import Calls, is_tool_node
from keryx.runtime import HaltSignal, WithheldSignal


def take_writes(task: NodeTask, playback: Playback, recorded: RecordedStep) -> None:
    task.given_writes, task.is_idempotent = recorded.writes, True
    playback.repeat(recorded)


class NodeInRerun:
    def __init__(self, task: NodeTask, state: GraphState, playback: Playback) -> None:
        self._task, self._state, self._playback = task, state, playback
        self._name = playback.place[1]
        self._node = state.program.nodes[self._name]
        self._spec = state.program.graph.nodes[self._name]

    def rule(self) -> None:
        """Changes the task, or raises a signal, or leaves the node to run."""
        playback, node = self._playback, self._node
        if self._name in playback.spec.allow:
            return
        if node.idempotent and not node.is_vouched_for:
            inner = (name for graph in inner_graphs(self._spec) for name in graph.nodes)
            playback.known_nodes = {self._name, *inner}
        if is_tool_node(self._spec.bound):
            self._rule_on_calls()
        elif node.idempotent and not node.guards:
            self._rule_on_repeatable()
        elif node.idempotent and self._can_be_ruled_inside():
            playback.in_subgraph = partial(_in_subgraph, playback)
        elif not playback.is_replay:
            self._rule_in_fork()
        elif same := self._same_and_done:
            take_writes(self._task, playback, same)
        else:
            raise WithheldSignal(self._name)

    def _rule_on_repeatable(self) -> None:
        playback = self._playback
        is_a_result = playback.spec.recorded_results and self._node.role == "tool"
        if is_a_result and (same := self._same_and_done):
            take_writes(self._task, playback, same)
        else:
            self._borrow_key()

    def _rule_on_calls(self) -> None:
        playback, task = self._playback, self._task
        has_effect = not self._node.idempotent
        calls = Calls(playback, self._spec.bound, task.input, has_effect)
        if all(ruling == "run" for ruling in calls.rulings) and not has_effect:
            return self._borrow_key()
        if has_effect and not playback.is_replay and self._has_unlogged_effects():
            calls.doubt_the_new_ones()
        is_allowed = any(call["name"] in playback.spec.allow for call in calls.asked)
        lacks_results = "ask" in calls.rulings or "withhold" in calls.rulings
        if lacks_results and not is_allowed and (same := self._same_and_done):
            return take_writes(task, playback, same)
        calls.ask_if_need_be(self._name)
        task.stand_in = calls.stand_in()
        task.is_idempotent = not has_effect or not calls.may_have_effect
        return None

    def _rule_in_fork(self) -> None:
        if not (effects := self._effects()):
            return
        if same := self._same_and_done:
            take_writes(self._task, self._playback, same)
        elif not self._playback.may_repeat(self._name):
            done = [step for step in effects if step.state == "done"]
            if not done:
                raise HaltSignal(
                    "effect_rejected",
                    f"A person rejected running node {self._name!r} again, and it has no recorded "
                    "result. Fork at that step with --result.",
                )
            here = (step for step in done if step.place == self._playback.place)
            take_writes(self._task, self._playback, next(here, done[0]))

    def _can_be_ruled_inside(self) -> bool:
        """Inside a subgraph, only a ToolNode's results can be on record."""
        nodes = [node for graph in inner_graphs(self._spec) for node in graph.nodes.values()]
        guards: list[Any] = [node.bound for node in nodes if id(node.bound) in self._node.guards]
        if (
            all(is_tool_node(guard._guarded) for guard in guards)
            and not self._has_unlogged_effects()
        ):
            return True
        # A replay can always stop at an effect, which is better than not to try what it is for.
        spec = self._playback.spec
        is_whole = spec.recorded_replies and not spec.allow and self._same_and_done
        return self._playback.is_replay and not is_whole

    def _has_unlogged_effects(self) -> bool:
        origins = {origin.id: origin for origin in self._playback.origins}
        return not all(has_every_call(origins[step.job], step) for step in self._effects())

    def _borrow_key(self) -> None:
        source = self._playback.source
        here = source.by_place.get(self._playback.place) if source else None
        if here and self._has_input_of(here):
            self._playback.draw_on(here)

    def _effects(self) -> list[RecordedStep]:
        """The recorded runs of this node that had an effect, or may have, and are unmatched."""
        steps = (step for origin in self._playback.origins for step in origin.steps.values())
        return [
            step
            for step in steps
            if step.node == self._name and self._playback.is_open(step) and self._acted(step)
        ]

    def _acted(self, step: RecordedStep) -> bool:
        if step.effect in ("completed", "unknown"):
            return True
        if step.state != "done" and self._node.guards:
            return bool(step.all_events) or step.state == "running"
        # When one call raises, those beside it go on, and may leave no result.
        begun = sum(event["type"] == "tool_call" for event in step.all_events)
        results = (event for event in step.all_events if event["type"] == "tool_result")
        return begun > sum(event["status"] != "success" for event in results)

    @cached_property
    def _same_and_done(self) -> RecordedStep | None:
        playback = self._playback
        steps = playback.source.steps.values() if playback.source else ()
        done = [s for s in steps if s.node == self._name and s.writes and playback.is_open(s)]
        done.sort(key=lambda step: step.place != playback.place)
        return next(filter(self._has_input_of, done), None)

    @cached_property
    def _input(self) -> str | None:
        return text_of(self._task.input)

    def _has_input_of(self, step: RecordedStep) -> bool:
        source = self._playback.source
        if source is None or self._input is None:
            return False
        return Inputs.of(source, self._state).text_at(step) == self._input


def _in_subgraph(playback: Playback, name: str, node: Any, input: Any) -> tuple[Any, bool]:
    """For a node with an effect: what is to run, and whether that has the effect."""
    if name in playback.spec.allow:
        return node, True
    if not is_tool_node(node):
        raise WithheldSignal(name)
    calls = Calls(playback, node, input, has_effect=True)
    calls.ask_if_need_be(name)
    return calls.stand_in(), calls.may_have_effect

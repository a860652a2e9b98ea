"""Whether a node is given what a recorded step was, found by folding the recorded log."""

from contextlib import suppress
from itertools import groupby
from typing import Any

from keryx.contracts.encoding import dumps
from keryx.graph.codec import decode_plainly, encode
from keryx.graph.preparing import prepare
from keryx.graph.state import JOIN, GraphState
from keryx.rerun.canonical import canonical
from keryx.rerun.recording import RecordedStep, Recording


class Inputs:
    def __init__(self, recording: Recording, like: GraphState) -> None:
        self.program = like.program
        self._before: dict[int, GraphState] = {}  # by superstep
        self._texts: dict[int, str | None] = {}
        with suppress(Exception):  # from where today's graph cannot fold it, no input is known
            self._fold(recording, like)

    @classmethod
    def of(cls, recording: Recording, like: GraphState) -> "Inputs":
        known: Inputs | None = recording.derived.get("inputs")
        if known is None or known.program is not like.program:
            known = recording.derived["inputs"] = cls(recording, like)
        return known

    def text_at(self, step: RecordedStep) -> str | None:
        if step.seq not in self._texts:
            self._texts[step.seq] = None
            with suppress(Exception):
                state = self._before[step.superstep]
                given = prepare(state, step.place, state.stop, 1, [], None).input
                self._texts[step.seq] = text_of(given)
        return self._texts[step.seq]

    def _fold(self, recording: Recording, like: GraphState) -> None:
        steps = list(recording.steps.values())
        state = GraphState.holding(like.program, like.job, {})
        if recording.start:
            state, steps = GraphState.restore(like.program, like.job, recording.start), steps[1:]
        for (superstep, _), group in groupby(steps, lambda s: (s.superstep, s.node == JOIN)):
            self._before[superstep] = state
            state = state.folded([(*step.place, step.writes) for step in group if step.writes])


def text_of(given: Any) -> str | None:
    """None for an input that cannot be stored, and so cannot be known to be the same."""
    with suppress(Exception):
        return dumps(canonical(decode_plainly(encode(given)), with_call_ids=True))
    return None

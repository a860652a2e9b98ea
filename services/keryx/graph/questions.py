"""The calls of `interrupt()` in one step, and their answers.

A question is known by its task and its place in that task. LangGraph's own ids will not do: an
answer under a task's first id would also settle its later questions.
"""

from collections.abc import Iterable, Sequence
from itertools import count, takewhile
from typing import Any

from langgraph._internal._constants import RESUME
from langgraph.types import Interrupt

from keryx.runtime import Answer, WaitSignal

OWN_TASK = ""  # the step's node, as against one in a subgraph


class Questions:
    def __init__(self, answers: Sequence[Answer]) -> None:
        self._answers = {answer.key: answer for answer in answers if answer.key}  # the latest wins
        self._askers: dict[str, tuple[str, str]] = {}  # by interrupt id, the task's path and id
        self._refuser: str | None = None

    def is_answered(self, key: str) -> bool:
        return key in self._answers

    def answer_to(self, key: str) -> Any:
        return self._answers[key].value if key in self._answers else None

    def resumes(self, task: str) -> list[Any]:
        keys = takewhile(self.is_answered, (f"{task}:{place}" for place in count()))
        return [self._answers[key].value for key in keys]

    def as_pending_writes(self) -> list[tuple[str, str, Any]]:
        tasks = {key.removesuffix(":0") for key in self._answers if key.endswith(":0")}
        return [(task, RESUME, self.resumes(task)) for task in tasks - {OWN_TASK}]

    def note_asked(self, task: str, path: str, interrupts: Iterable[Interrupt]) -> None:
        for interrupt in interrupts:  # on its way out it passes the tasks around its own
            self._askers.setdefault(interrupt.id, (path, task))

    def note_refused(self, task: str) -> None:
        self._refuser = self._refuser or task

    def first_of(self, interrupts: Sequence[Interrupt]) -> WaitSignal:
        first = min(interrupts, key=lambda asked: self._askers.get(asked.id, ("", OWN_TASK)))
        if isinstance(first.value, WaitSignal):
            return first.value
        _, task = self._askers.get(first.id, ("", OWN_TASK))
        return WaitSignal("interrupt", first.value, f"{task}:{len(self.resumes(task))}")

    def again(self) -> WaitSignal:
        """The question whose answer did not fit its `response_schema`."""
        task = self._refuser or OWN_TASK
        key = f"{task}:{len(self.resumes(task)) - 1}"
        return WaitSignal("interrupt", self._answers[key].question, key)

"""The user of the system: sends jobs, and answers unknown outcomes from the ledger."""

import base64
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.chaos.workload import PlannedJob, place_of
from benchmarks.harness.kafka import Reader, Sender
from benchmarks.harness.ledger import LedgerReader

_ASK_AGAIN_SECONDS = 1


@dataclass
class _Question:
    job: str
    place: str
    is_node: bool
    # A wait does not name its process, so any that was paused when the wait was seen may be it.
    pauses: frozenset[int]
    due: float | None = 0  # None: it has been answered


class Driver:
    """`pauses` gives the pauses that are going on, which an operator would know of."""

    def __init__(
        self,
        sender: Sender,
        results: Reader,
        letters: Reader,
        ledger: LedgerReader,
        pauses: Callable[[], frozenset[int]],
    ) -> None:
        self.sent = 0
        self.ended: set[str] = set()
        self.letters: Counter[str] = Counter()
        self._sender = sender
        self._results = results
        self._letters = letters
        self._ledger = ledger
        self._pauses = pauses
        self._questions: dict[str, _Question] = {}
        self._effects: dict[tuple[str, str], str] = {}

    @property
    def in_flight(self) -> int:
        return self.sent - len(self.ended)

    def submit(self, job: PlannedJob) -> None:
        self._sender.send(job.message)
        self.sent += 1

    def attend(self) -> None:
        for result in self._results.values():
            self._note_result(result)
        for letter in self._letters.values():
            self._note_letter(letter)
        pauses = self._pauses()  # before the ledger is read, so that no effect falls in between
        for entry in self._ledger.new_entries():
            if entry["what"] == "effect":
                self._effects[entry["job"], place_of(entry["link"])] = entry["link"]
        for wait_id, question in self._questions.items():
            if question.due is not None and question.due <= time.monotonic():
                self._answer(wait_id, question, may_run_on=bool(question.pauses & pauses))

    def _note_result(self, result: dict[str, Any]) -> None:
        if result["status"] != "waiting":
            self.ended.add(result["id"])
        for wait in result["waiting"]:
            if wait["reason"] == "outcome_unknown":
                node = wait["value"].get("node")
                place = node or wait["value"]["arguments"]["place"]
                question = _Question(result["id"], place, bool(node), self._pauses())
                self._questions.setdefault(wait["wait_id"], question)

    def _note_letter(self, letter: dict[str, Any]) -> None:
        self.letters[letter["reason"]["code"]] += 1
        if letter["reason"]["code"] == "needs_force":
            wait_id = json.loads(base64.b64decode(letter["payload_base64"]))["wait_id"]
            self._questions[wait_id].due = time.monotonic() + _ASK_AGAIN_SECONDS

    def _answer(self, wait_id: str, question: _Question, may_run_on: bool) -> None:
        if link := self._effects.get((question.job, question.place)):
            value = {"action": "done", "result": {"links": [link]} if question.is_node else link}
        elif may_run_on:  # after a Postgres restart, keryx could not tell and would not refuse
            return
        else:
            value = {"action": "retry"}
        question.due = None
        self._sender.send(
            {"type": "resume", "id": question.job, "wait_id": wait_id, "value": value}
        )

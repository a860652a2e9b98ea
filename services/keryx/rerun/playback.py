"""What one step of a fork or a replay may take from the record, and what it may really do."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, TypeVar

from keryx.contracts.reruns import Rerun
from keryx.graph.preparing import Place
from keryx.rerun.recorded_calls import WITHHELD, RecordedCall, calls_of
from keryx.rerun.recording import RecordedReply, RecordedStep, Recording
from keryx.rerun.runs import Event
from keryx.runtime import HaltSignal, RunningStep, idempotency_key

Ruling = RecordedCall | Literal["run", "ask", "withhold"]
Taken = TypeVar("Taken", RecordedCall, RecordedReply)

NOT_RUN = "This call did not run: the job is a rerun, in which it may not have new effects."

_NOT_COPIED = (
    *("schema_version", "event_id", "session_id", "timestamp", "step_id", "step_index", "type"),
    *("prompt_tokens", "completion_tokens", "usd", "cache", "duration_ms"),
)
_CUT = re.compile(r"… \(([\d,]{1,10}) more characters\)\Z")


class Playback:
    def __init__(
        self,
        step: RunningStep,
        spec: Rerun,
        place: Place,
        origins: Mapping[str, Recording],
        used: Collection[int],
    ) -> None:
        self.step, self.spec, self.place = step, spec, place
        self.origins = list(origins.values())
        self.source = None if spec.is_new else origins[spec.source]
        self.used = used  # the source's steps that this job's earlier ones have drawn on
        self.is_replay = spec.kind == "replay"
        # The name under which this step could be allowed the effects that it may not have.
        is_allowed = step.job.graph and place[1] in spec.allow
        self.restrained = place[1] if self.is_replay and not is_allowed else None
        # Given a subgraph's node with an effect, by name and with its input; see nodes.py.
        self.in_subgraph: Callable[[str, Any, Any], tuple[Any, bool]] | None = None
        self.known_nodes: Collection[str] | None = None  # the step's own, and its subgraphs'
        self.forked = self.source.steps.get(spec.at) if self.source and spec.at else None
        self._taken: list[Any] = []
        step.detail["rerun"] = {"of": spec.source}

    def is_kept(self, recorded: RecordedStep) -> bool:
        """Whether a fork has that step as it was. After an edit, the step's siblings run again."""
        if (forked := self.forked) is None or recorded.superstep > forked.superstep:
            return False
        if recorded.superstep < forked.superstep:
            return True
        is_edited = self.spec.update or self.spec.replace
        return recorded.state == "done" and recorded.place != forked.place and not is_edited

    def is_open(self, recorded: RecordedStep) -> bool:
        """Whether it is still to be matched by a step of this job."""
        is_used = self.source and recorded.job == self.source.id and recorded.seq in self.used
        return not is_used and not self.is_kept(recorded)

    @property
    def given_result(self) -> list[Any]:
        return self.spec.result if self.forked and self.forked.place == self.place else []

    def recalled(self) -> Any:
        """Today's memory would hold the source itself, and so change every prompt."""
        steps = self.source.steps.values() if self.source else ()
        planned = (step.written for step in steps if step.node == "planner")
        return next((v for written in planned for key, v in written if key == "recalled"), None)

    def recorded_model(self) -> str:
        replies = (r for one in self.origins for same in one.replies.values() for r in same)
        return next((reply.model for reply in replies), "model")

    def reply_to(self, question: Callable[[Mapping[str, str]], str]) -> RecordedReply | None:
        """None: the model is to be asked. `question` gives the digest, with some text swapped."""
        if self.source and self.spec.recorded_replies:
            for swaps in ({}, {self.step.job.id: self.source.id}):
                if reply := self._take(self.source.replies.get(question(swaps), ())):
                    return reply._replace(question=question({}))  # as this job is to keep it
        self.require_live_model()
        return None

    def require_live_model(self) -> None:
        if not self.spec.live_model:
            raise HaltSignal(
                "no_recorded_reply",
                f"The replay has parted from job {self.spec.source}, which has no reply to the "
                f"question of step {self.step.index}, and it may not call the model.",
            )

    def rule_on_call(
        self, name: str, is_same: Callable[[dict[str, Any]], bool], has_effect: bool
    ) -> Ruling:
        spec = self.spec
        if name in spec.allow:
            self.restrained = None
            return "run"
        self.restrained = self.restrained and name
        if not has_effect and not spec.recorded_results:
            return "run"
        equal = self._calls_like(name, is_same)
        if not self.is_replay:  # a call that came to nothing may be tried again
            equal = [call for call in equal if call.status in ("success", "unknown")]
        whole = [call for call in equal if call.result is not None]
        if found := self._take(whole):
            return found
        if not has_effect:
            return "run"
        if self.is_replay:
            return whole[-1] if whole else "withhold"
        return "ask" if equal else "run"

    def check_tool(self, name: str, metadata: Mapping[str, Any]) -> None:
        """As a LangChain tool starts. A graph that a node builds as it runs has no guards."""
        node, allow = metadata.get("langgraph_node"), self.spec.allow
        if self.known_nodes is None or node is None or node in self.known_nodes:
            return
        if name in allow or node in allow or metadata.get("idempotent") is True:
            return
        steps = (step for origin in self.origins for step in origin.steps.values())
        called = (event.get("tool_name") for step in steps for event in step.all_events)
        if not self.is_replay and name not in called:
            return
        raise HaltSignal(
            WITHHELD,
            f"The {self.spec.kind} stops at the tool {name!r}. It is in a graph that node "
            f"{self.place[1]!r} builds or finds as it runs, where a call cannot be given its "
            f"recorded result. To run it, give --allow {shlex.quote(name)}.",
        )

    def may_repeat(self, node: str) -> bool:
        """A person's word. The step waits for it."""
        question = {"node": node, "may_repeat_an_effect_of": self.spec.source}
        return self.step.ask("approval", question).value is True

    def outcome_of(self, ruling: Ruling) -> tuple[str, str, dict[str, Any]]:
        """For an agent's call that does not run: its status, its text, and its event's marks."""
        if isinstance(ruling, RecordedCall):
            return ruling.status, ruling.result, self.draw_on(ruling.step)
        return "skipped", NOT_RUN, {"error_code": WITHHELD}

    def borrow_key_of_call(self, name: str, is_same: Callable[[dict[str, Any]], bool]) -> None:
        """With the source's idempotency key, the other system knows the call for a repeat."""
        if call := self._take(self._calls_like(name, is_same)):
            self.draw_on(call.step)
            self._taken.pop()  # its result may yet be needed

    def draw_on(self, recorded: RecordedStep) -> dict[str, Any]:
        """Makes this step the counterpart of that one. Returns the fields that say so."""
        own = idempotency_key(self.step.settings, recorded.job, recorded.seq)
        self.step.idempotency_key = recorded.detail.get("rerun", {}).get("key", own)
        self.step.detail["rerun"]["key"] = self.step.idempotency_key
        marks = self.marks_of(recorded)
        if "source_step" in marks:
            self.step.detail["rerun"]["source_step"] = recorded.seq
        return marks

    def marks_of(self, recorded: RecordedStep) -> dict[str, Any]:
        is_own = self.source and recorded.job == self.source.id
        return {"replayed": True} | ({"source_step": recorded.seq} if is_own else {})

    def repeat(self, recorded: RecordedStep) -> None:
        """Records what that step did as this one's, at no cost."""
        self.step.detail.update(recorded.detail | {"rerun": self.step.detail["rerun"]})
        is_kept = self.is_kept(recorded)
        self.step.detail["rerun"]["kept" if is_kept else "replayed"] = True
        self.draw_on(recorded)
        self.repeat_events(recorded, recorded.events)
        self.step.model_calls += [reply.stored() for reply in recorded.replies]

    def repeat_events(self, recorded: RecordedStep, events: Iterable[Event]) -> None:
        for event in events:
            if event["type"] not in ("step_start", "step_end", "error") or "finding" in event:
                fields = {key: _uncut(v) for key, v in event.items() if key not in _NOT_COPIED}
                self.step.record(event["type"], **fields | self.marks_of(recorded))

    def _calls_like(
        self, name: str, is_same: Callable[[dict[str, Any]], bool]
    ) -> list[RecordedCall]:
        """The source's; if it has none, those of its family and of its own sources."""

        def among(recordings: Iterable[Recording]) -> list[RecordedCall]:
            calls = (call for recording in recordings for call in calls_of(recording))
            return [call for call in calls if call.name == name and is_same(call.arguments)]

        own = among([self.source] if self.source else [])
        if any(call.status in ("success", "unknown") for call in own):
            return own
        return own + among(origin for origin in self.origins if origin is not self.source)

    def _take(self, equals: Iterable[Taken]) -> Taken | None:
        """Equal calls, such as those of polling, get their results in order, and each once."""
        left = [one for one in equals if self.is_open(one.step) and not self._has_taken(one)]
        if not left:
            return None
        first = left[0].step
        beside = (o for o in left if (o.step.job, o.step.superstep) == (first.job, first.superstep))
        self._taken.append(next((o for o in beside if o.step.place == self.place), left[0]))
        found: Taken = self._taken[-1]
        return found

    def _has_taken(self, one: object) -> bool:
        return any(one is taken for taken in self._taken)


def _uncut(value: Any) -> Any:
    """Padded to its old length, so that an event which is cut again says the same."""
    if isinstance(value, str) and (cut := _CUT.search(value, max(len(value) - 40, 16_000))):
        return value[: cut.start()] + " " * min(int(cut[1].replace(",", "")), 2**24)
    if isinstance(value, dict):
        return {key: _uncut(item) for key, item in value.items()}
    return [_uncut(item) for item in value] if isinstance(value, list) else value

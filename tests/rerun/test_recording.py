"""What is kept for reruns stays small beside the job itself."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from keryx.contracts.encoding import dumps
from keryx.enforcement import ledger
from keryx.enforcement.exchanges import Exchange
from keryx.enforcement.langchain_exchanges import Question
from keryx.graph.codec import encode
from keryx.graph.cuts import cuts_in


def test_a_long_conversation_is_kept_short_and_still_told_from_another():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**6}}
    turns = [HumanMessage(f"Turn {n} \0 \ud800" + "." * 1000) for n in range(200)]

    def kept(messages):
        return Question.of(messages, {}).answered(AIMessage("Hm."), "stop", True).stored(True)

    row = kept([HumanMessage([image]), *turns])

    assert len(dumps(row)) < 40_000
    first, gap, *_, last = row["messages"]
    assert ("more characters" in first, "not kept" in gap, "Turn 199" in last) == (True,) * 3
    assert row["question"] != kept([HumanMessage([image]), *turns[1:]])["question"]


def test_a_step_stops_keeping_prompts_and_then_replies(monkeypatch):
    monkeypatch.setattr(ledger, "_PROMPTS_UNTIL", 2500)
    monkeypatch.setattr(ledger, "_REPLIES_UNTIL", 3500)
    settings = SimpleNamespace(record_prompts=True, outer_model=None)
    entry = ledger.Entry(SimpleNamespace(settings=settings, recorded_size=0), "m", None)
    exchange = Exchange("q", [{"content": "." * 1000}], (), {"message": "." * 1000})
    rows = [entry._kept(exchange) for _ in range(3)]
    assert [("messages" in row, "reply" in row) for row in rows] == [
        (True, True),
        (False, True),
        (False, False),
    ]


@pytest.mark.parametrize(
    "grown",
    [
        lambda n: "".join(f"Line {i}\n" for i in range(n * 100)),
        lambda n: [[i + j / 1000 for j in range(1000)] for i in range(n)],
    ],
    ids=["a text", "vectors"],
)
def test_a_threads_next_start_shares_most_of_its_pieces(grown):
    def pieces(n):
        snapshot = encode([{"kept": grown(n)}, [], 0])
        cut = [snapshot[a:b] for a, b in pairwise([0, *cuts_in(snapshot)])]
        assert b"".join(cut) == snapshot
        return set(cut)

    assert sum(map(len, pieces(101) - pieces(100))) < 30_000

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.types import Overwrite, Send
from pydantic import BaseModel, Field, RootModel

from keryx.graph.codec import UnstorableError, decode, encode
from keryx.graph.isolation import isolated


class Level(enum.IntEnum):
    LOW = 1


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True, slots=True)
class Box:
    content: object


class Aliased(BaseModel):
    name: str = Field(alias="Name")
    level: Level = Level.LOW


class Numbers(RootModel[list[int]]):
    def __iter__(self):
        return iter(self.root)


keys = st.integers() | st.text(st.characters(), max_size=5) | st.binary(max_size=3) | st.uuids()
leaves = (
    keys
    | st.none()
    | st.booleans()
    | st.floats(allow_nan=False)
    | st.decimals(allow_nan=False)
    | st.dates()
    | st.datetimes().map(lambda moment: moment.replace(fold=0))
    | st.timedeltas()
    | st.frozensets(keys, max_size=1)
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(keys, inner, max_size=3)
        | st.builds(Box, inner)
    ),
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(values)
def test_a_value_comes_back_with_its_types(value):
    assert repr(decode(encode(value))) == repr(isolated(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        "half \ud800 and \u0000",
        Level.LOW,
        Point(1, 2),
        Aliased(Name="a"),
        Numbers([1]),
        AIMessage("hi", id="1", tool_calls=[{"name": "t", "args": {"a": (1,)}, "id": "c"}]),
        Send("node", {"a": {1}}, timeout=3),
        Overwrite([1]),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        Path("a/b"),
        deque([1], maxlen=3),
        OrderedDict(b=1, a=2),
        Counter("aab"),
        defaultdict(list, a=[1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_graphs_keep_in_state_comes_back_the_same(value):
    back = decode(encode(value))
    assert (type(back), repr(back), back) == (type(value), repr(value), value)


def test_what_cannot_cross_processes_is_named():
    @dataclass
    class Local:
        pass

    cycle = []
    cycle.append(cycle)
    for value, cause in [(Local(), "top level"), (print, "builtin"), (cycle, "contains itself")]:
        with pytest.raises(UnstorableError, match=cause):
            encode([value])


def test_stored_bytes_keep_their_meaning():
    stored = bytes.fromhex(
        "95c70301920102c7050aa4312e3130c70b07aa323032362d30312d3032d70593a16ed5029103c0c7"
        "364192b96c616e6767726170682e74797065733a4f766572777269746582a576616c756500a47479"
        "7065ad5f5f6f76657277726974655f5f"
    )
    assert decode(stored) == [
        (1, 2),
        Decimal("1.10"),
        date(2026, 1, 2),
        Send("n", {3}),
        Overwrite(0),
    ]

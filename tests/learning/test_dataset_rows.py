from keryx.learning.dataset_rows import rows_of
from keryx.store.dataset import Recorded


def turn(role, content):
    return {"role": role, "content": content}


def recorded(step, messages, text, finish_reason="stop"):
    reply = {"message": {"content": text}, "finish_reason": finish_reason}
    return Recorded(step, messages, [], reply)


ASKED = [turn("user", "Add them")]


def test_a_conversation_that_was_written_anew_is_a_row_of_its_own():
    reworded = [turn("user", "Add them up"), turn("assistant", "first"), turn("user", "3")]
    rows = rows_of([recorded(1, ASKED, "first"), recorded(3, reworded, "second")])
    assert [row["messages"] for row in rows] == [
        [*ASKED, turn("assistant", "first")],
        [reworded[0], reworded[1] | {"weight": 0}, reworded[2], turn("assistant", "second")],
    ]


def test_replies_that_were_corrected_cut_off_or_overruled_are_not_taught():
    corrected = [*ASKED, turn("assistant", "bad"), turn("user", "That is not usable")]
    calls = [
        recorded(1, ASKED, "bad"),
        recorded(1, corrected, "mended"),
        recorded(2, ASKED, "cut", "length"),
        recorded(3, ASKED, "the inner model's"),
        recorded(3, ASKED, "the outer model's"),
    ]
    assert rows_of(calls) == [{"messages": [*ASKED, turn("assistant", "the outer model's")]}]

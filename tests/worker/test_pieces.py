import json

import pytest

from keryx.contracts.encoding import dumps
from keryx.worker.pieces import in_pieces

TURNS = [f"{n} é\n" * 1000 for n in range(60)]


@pytest.mark.parametrize(
    "grown",
    [
        lambda turns: {"log": turns},
        lambda turns: {"log": dict(enumerate(turns))},
        lambda turns: {"log": "".join(turns)},
        lambda turns: {"chat": {"log": turns}},
    ],
    ids=["list", "dict", "text", "nested"],
)
def test_the_outputs_of_a_growing_thread_share_their_pieces(grown):
    stored = set()
    for count in range(len(TURNS) + 1):
        output = {"turn": count} | grown(TURNS[:count])
        pieces = in_pieces(output)
        assert json.loads("".join(pieces)) == json.loads(dumps(output))
        stored.update(pieces)
    assert sum(map(len, stored)) < 3 * len(dumps(output))

import json

import jsonschema
import pytest

from keryx.contracts.messages import Announcement, StepEvent
from keryx.contracts.schemas import documents
from tests.support.cluster import ROOT
from tests.support.script import objective, steps


def validator(name):
    return jsonschema.Draft7Validator(json.loads((ROOT / "schemas" / f"{name}.json").read_text()))


def test_the_schemas_are_those_of_the_models():
    on_disk = {path.name: path.read_text() for path in (ROOT / "schemas").iterdir()}
    assert on_disk == documents(), "run: uv run python -m keryx.contracts.schemas schemas"


def test_an_announcement_is_written_as_its_model_would_write_it():
    event = Announcement('é "1"', 7, "tool", 1, "").event()
    assert event == StepEvent(job_id='é "1"', step=7).model_dump_json().encode()


@pytest.mark.parametrize(
    ("message", "is_valid"),
    [
        ({"id": "a", "objective": "x"}, True),
        ({"task_id": "a", "graph": "g", "input": {}, "priority": None, "metadata": None}, True),
        ({"objective": "x"}, False),
        ({"id": "a"}, False),
        ({"id": "a", "objective": "x", "priorty": "high"}, False),
    ],
)
def test_the_job_schema_takes_what_keryx_takes(message, is_valid):
    assert validator("job").is_valid(message) is is_valid


async def test_what_is_published_fits_its_schema(fleet, client):
    waiting = await client.run(objective([("refund", {"to": "ada"})]))
    failed = await client.run(**steps({"name": "a", "on": "tool", "raise": "ValueError"}))
    await fleet.topic("results").first(waiting.id)
    await fleet.topic("dlq").first(failed.id)
    await fleet.topic("events").first(failed.id, type="error")

    for topic, name in [("results", "result"), ("events", "event"), ("dlq", "dead-letter")]:
        check = validator(name)
        for value in fleet.topic(topic).values(waiting.id) + fleet.topic(topic).values(failed.id):
            check.validate(value)
            assert value.keys() <= check.schema["properties"].keys()

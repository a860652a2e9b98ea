"""schemathesis, on every route. docs/api.md says how to run it for longer."""

import os

import hypothesis
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tests.api.support import TOKEN, refusal
from tests.support.script import objective, steps

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 6))  # for each route
CHECKS = [not_a_server_error, response_schema_conformance, status_code_conformance]


def test_no_request_is_a_server_error(api):
    api.run(id="0", objective=objective([("refund", {"to": "ada"})]), stream=True)
    api.run(id="1", **steps({"name": "a", "raise": "ValueError"}))
    api.cluster.produce({"id": "2"})
    schema = schemathesis.openapi.from_dict(api.get("openapi.json"))
    modes = list(schemathesis.GenerationMode)
    statuses = []

    def attempt(case, known):
        if known and "id" in (case.path_parameters or ()):  # or nearly all would be a 404
            case.path_parameters["id"] = known
        case.query = (case.query or {}) | {"follow": "false"}  # a live job's stream has no end
        case.query.pop("wait", None)  # it would, for a job that does not exist
        reply = case.call(base_url=api.url, headers={"Authorization": f"Bearer {TOKEN}"})
        case.validate_response(reply, checks=CHECKS)
        statuses.append(reply.status_code)
        assert reply.status_code < 400 or refusal(reply)

    for found in schema.get_all_operations():
        operation = found.ok()
        cases = hypothesis.strategies.one_of(operation.as_strategy(mode) for mode in modes)
        known = hypothesis.strategies.sampled_from(["0", "1", "2", None])
        settings = hypothesis.settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        settings(hypothesis.given(cases, known)(attempt))()

    print(f"{len(statuses):,} requests")
    assert {200, 202, 404, 422} <= set(statuses)

"""schemathesis, on every route. docs/api.md says how to run it for longer."""

import os
from collections import Counter

import hypothesis
import requests
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tests.api.support import TOKEN, refusal
from tests.support.cluster import PATIENCE
from tests.support.script import objective, steps

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 6))  # for each route
CHECKS = [not_a_server_error, response_schema_conformance, status_code_conformance]


def test_no_request_is_a_server_error(api):
    api.run(id="0", objective=objective([("refund", {"to": "ada"})]), stream=True)
    api.run(id="1", **steps({"name": "a", "raise": "ValueError"}))
    api.cluster.produce({"id": "2"})
    api.result("2")
    document = api.get("openapi.json")
    for operation in (one for path in document["paths"].values() for one in path.values()):
        del operation["security"]  # or many a case would only leave the token out
    schema = schemathesis.openapi.from_dict(document)
    modes = list(schemathesis.GenerationMode)
    statuses = []
    session = requests.Session()
    session.trust_env = False
    session.headers = {"Authorization": f"Bearer {TOKEN}"}

    def attempt(case, known):
        if known:  # or nearly all would be a 404, or break the rule that the schema cannot state
            case.path_parameters = dict.fromkeys(case.path_parameters or (), known)
            if case.path == "/v1/jobs" and isinstance(case.body, dict):
                case.body = case.body | {"graph": "script", "agent": None, "objective": None}
        case.query = (case.query or {}) | {"follow": "false"}  # a live job's stream has no end
        case.query.pop("wait", None)  # it would, for a job that does not exist
        reply = case.call(base_url=api.url, session=session, timeout=PATIENCE)
        case.validate_response(reply, checks=CHECKS)
        statuses.append(reply.status_code)
        assert reply.status_code < 400 or refusal(reply)

    for found in schema.get_all_operations():
        operation = found.ok()
        cases = hypothesis.strategies.one_of(operation.as_strategy(mode) for mode in modes)
        known = hypothesis.strategies.sampled_from(["1", "0", "2", None])
        settings = hypothesis.settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        settings(hypothesis.given(cases, known)(attempt))()

    print(f"{len(statuses):,} requests: {sorted(Counter(statuses).items())}")
    # Not 202: hypothesis draws on the constants of every module that this process has imported.
    assert {200, 404, 422} <= set(statuses)
    assert 401 not in statuses

import json

from tests.support.cluster import eventually
from tests.support.script import steps


async def test_json_lines_carry_the_job_and_its_trace_and_no_secret(cluster, client):
    cluster.env["SHOP_TOKEN"] = 'hunter2"hunter2'
    worker = cluster.start(log_format="json")
    said = 'two\nlines, hunter2"hunter2'
    step = {"name": "a", "log": said, "raise": "ConnectionError", "message": said}
    result = await client.run(**steps(step))
    await eventually(lambda: "A job failed" in worker.log)

    assert "hunter2" not in worker.log
    lines = [line for line in map(json.loads, worker.log.splitlines()) if "job_id" in line]
    assert {(line["job_id"], line["trace_id"]) for line in lines} == {(result.id, result.trace_id)}
    own, raised, retried, *_, failed = lines
    assert (own["logger"], own["step"], own["message"]) == ("shop", 1, "two\nlines, [redacted]")
    assert "Traceback" in raised["exception"]
    assert retried["message"].startswith("Attempt 1 failed")
    assert (failed["level"], "node_error" in failed["message"]) == ("warning", True)

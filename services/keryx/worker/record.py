"""An attempt's part of the flight record, as it is stored and published."""

import time
from typing import Any

from keryx.contracts.encoding import dumps
from keryx.contracts.events import SCHEMA_VERSION
from keryx.worker.attempt import Attempt
from keryx.worker.publishable import publishable, stamped


def flight_record(
    attempt: Attempt, worker: str, ending: dict[str, Any], is_late: bool
) -> str | None:
    claim, step = attempt.claim, attempt.step
    failed = ending["status"] == "failed"
    if not claim.is_node and not failed:
        return None
    now = time.time()
    about = {"node": claim.node, "role": claim.role, "attempt": claim.attempt}
    events = []
    if not is_late:
        opening = {"type": "step_start", "timestamp": attempt.started, "status": "running"}
        opening.update(about, worker=worker)
        if claim.width > 1:
            opening["superstep"] = claim.superstep
        events.append(stamped(opening))
    if step and step.events:
        recorded, step.events = step.events, []  # a late result adds only what happened since
        events += map(publishable, recorded)
    if failed:
        error = {"type": "error", "timestamp": now, "outcome": None}
        events.append(publishable(ending | about | error))
    duration = round((now - attempt.started) * 1000, 1)
    closing = {"type": "step_end", "timestamp": now, "node": claim.node, "duration_ms": duration}
    events.append(publishable({**closing, "detail": (step and step.detail) or None, **ending}))
    common = {
        "schema_version": SCHEMA_VERSION,
        "session_id": claim.job_id,
        "step_id": f"step-{claim.seq}",
        "step_index": claim.seq,
    }
    return "\n".join([dumps(common | event) for event in events])

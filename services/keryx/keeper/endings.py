"""The span, the metrics and the log line of a job whose last result has been published."""

import json
import logging
from typing import Any

from keryx import metrics, tracing
from keryx.logs import about
from keryx.spans import annotate, mark_failed
from keryx.store.upkeep import Outgoing

log = logging.getLogger("keryx")


def note_ending(row: Outgoing, facts: dict[str, Any]) -> None:
    target = facts["target"] if facts["is_offered"] else metrics.UNKNOWN_TARGET
    metrics.job_time.labels(target, facts["status"]).observe(
        facts["ended"] - facts["started"], metrics.exemplar(facts["traceparent"])
    )
    span = tracing.start_job_span(facts)
    if span.is_recording() or facts["status"] == "failed":
        result = json.loads(row.body or "")
        usage = result["usage"]
        attributes = {
            "keryx.job.id": row.job_id,
            "keryx.job.status": result["status"],
            "keryx.job.steps": usage["steps"],
            "gen_ai.usage.input_tokens": usage["input_tokens"],
            "gen_ai.usage.output_tokens": usage["output_tokens"],
        }
        annotate(span, attributes)
        if error := result["error"]:
            mark_failed(span, **error)
            ids = about(row.job_id, facts["traceparent"])
            log.warning("A job failed with %s: %r", error["code"], error["message"], extra=ids)
    span.end(int(facts["ended"] * 1e9))

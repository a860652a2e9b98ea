"""Releases the steps of workers whose lease has run out."""

import logging
from collections import Counter

from opentelemetry.trace import SpanKind

from keryx import metrics, tracing
from keryx.bus.producer import Bus
from keryx.spans import annotate, mark_failed
from keryx.store import upkeep
from keryx.store.database import Database

log = logging.getLogger("keryx")


async def rescue(database: Database, bus: Bus, keeper: str) -> bool:
    rescues = await upkeep.rescue(database, keeper)
    bus.announce(found.step for found in rescues if found.state == "ready")
    for worker, count in Counter(found.worker for found in rescues).items():
        log.warning("Worker %s stopped answering; released %d of its steps", worker, count)
    for step, node, worker, state, started in rescues:
        metrics.rescues.labels(step.role).inc()
        # The dead worker's own span died with it, so this one stands for the lost attempt.
        span = tracing.start_transition(
            f"rescue {node}", step.traceparent, kind=SpanKind.INTERNAL, started=started
        )
        about = {"keryx.job.id": step.job_id, "keryx.step": step.step, "keryx.node": node}
        annotate(span, about | {"keryx.lost_worker": worker, "keryx.step.state": state})
        mark_failed(span, "worker_lost", f"Worker {worker} stopped answering.")
        span.end()
    return len(rescues) >= upkeep.BATCH

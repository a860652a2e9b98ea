"""One line for each thing worth knowing, on standard error, with secrets taken out."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from opentelemetry import trace

from keryx.redaction import redact

# Job id, step and traceparent. It reaches the lines of the app's own loggers too.
current_work: ContextVar[tuple[str, int, str] | None] = ContextVar("keryx_work", default=None)


def about(job_id: str | None, traceparent: str | None = None) -> dict[str, Any]:
    """The `extra` of a line about a job, from outside its steps."""
    return {"keryx_work": (job_id, None, traceparent)}


def is_about_a_job(record: logging.LogRecord) -> bool:
    """Whether it is one of keryx's own lines on what befell a job."""
    return record.name == "keryx" and bool(_ids_of(record))


def _ids_of(record: logging.LogRecord) -> dict[str, Any]:
    work = getattr(record, "keryx_work", None) or current_work.get()
    if work is None:
        return {}
    job_id, step, traceparent = work
    ids = {"job_id": job_id, "step": step, "trace_id": traceparent and traceparent[3:35]}
    return {name: value for name, value in ids.items() if value is not None}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = " ".join(f"{name}={value}" for name, value in _ids_of(record).items())
        line = f"{self.formatTime(record)} {record.levelname} {record.message}"
        return f"{line} [{ids}]" if ids else line

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_ids_of(record),
        }
        if (span := trace.get_current_span().get_span_context()).is_valid:
            fields["span_id"] = f"{span.span_id:016x}"
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps({k: redact(v) if isinstance(v, str) else v for k, v in fields.items()})


def start_logging(level: str, format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if format == "json" else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("keryx").setLevel(level)
    logging.captureWarnings(True)

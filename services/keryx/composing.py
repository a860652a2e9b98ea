"""A client's arguments as messages, checked as a keeper would check them."""

import getpass
import uuid
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Job
from keryx.contracts.parsing import parse_message, read_json
from keryx.settings import Settings


class Composer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def parse(self, raw: bytes) -> Any:
        settings = self._settings
        return parse_message(
            raw, max_bytes=settings.max_job_bytes, max_nesting=settings.max_nesting
        )

    def job(self, message: Mapping[str, Any]) -> tuple[Job, str]:
        fields = {key: value for key, value in message.items() if value is not None}
        if "id" not in fields and "task_id" not in fields:
            fields = {"id": f"job-{uuid.uuid4().hex[:16]}"} | fields
        text = _strict_json(fields)
        job = self.parse(text.encode())
        if not isinstance(job, Job):
            raise UsageError(f"A {job.type} is not a job. Use the client's {job.type}().")
        return job, text

    def seed(self, state: Mapping[str, Any]) -> str:
        if not isinstance(state, Mapping):
            raise UsageError(f"A thread's state is a mapping, not a {type(state).__name__}.")
        seed = _strict_json(state)
        limits = self._settings
        read_json(seed.encode(), max_bytes=limits.max_output_bytes, max_nesting=limits.max_nesting)
        return seed

    def thread_target(self, thread: str, agent: str | None, graph: str | None) -> str:
        fields = {"thread": thread, "agent": agent, "graph": graph}
        return self.job(fields | {"objective": None if graph else "-"})[0].target

    def decision(self, type: str, id: str, by: str | None, note: str | None, **fields: Any) -> Any:
        message = {"type": type, "id": id, "by": by or _login_name(), "note": note, **fields}
        return self.parse(_strict_json(message).encode())


def _strict_json(fields: Mapping[str, Any]) -> str:
    try:
        return to_json(fields).decode()
    except ValueError as error:
        raise UsageError(f"The message cannot be written as JSON: {error}") from None


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None

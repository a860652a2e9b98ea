"""Reading jobs from JSON Lines, with every bad line named."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO

from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Job
from keryx.contracts.parsing import read_json, validate_message
from keryx.settings import Settings

_LONGEST_SKIP = 64  # times the limit; a file with no line breaks at all may have no end


@dataclass
class JobFile:
    messages: list[dict[str, Any]] = field(default_factory=list)
    targets: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


def open_jobs(path: str) -> TextIO:
    return open(0 if path == "-" else path, encoding="utf-8-sig", errors="surrogateescape")


def read_jobs(file: TextIO, settings: Settings) -> JobFile:
    found = JobFile()
    first_uses: dict[str, tuple[int, str]] = {}
    for number, line in _lines(file, settings.max_job_bytes):
        try:
            message, job = checked_job(_encoded(line, settings.max_job_bytes), settings)
            digest = job.digest()
            first, its_digest = first_uses.setdefault(job.id, (number, digest))
            if its_digest != digest:
                raise UsageError(f"Line {first} has the id {job.id} too, with other content.")
        except UsageError as error:
            problem = str(error).replace(" at line 1 column ", " at column ")
            found.problems.append(f"line {number}: {problem}")
        else:
            found.messages.append(message)
            found.targets.add(job.target)
    return found


def checked_job(raw: bytes, settings: Settings) -> tuple[dict[str, Any], Job]:
    """The message's fields, with an id made up if it has none, and the job that they describe."""
    fields = read_json(raw, max_bytes=settings.max_job_bytes, max_nesting=settings.max_nesting)
    if fields.get("type") in ("resume", "cancel", "retry"):
        kind = fields["type"]
        raise UsageError(f"A {kind} is not a job. Use `keryx {kind}`, or send it to the topic.")
    if fields.get("id") is None and fields.get("task_id") is None:
        fields["id"] = f"job-{uuid.uuid4().hex[:16]}"
    fields = {name: value for name, value in fields.items() if value is not None}
    job = validate_message(fields)
    assert isinstance(job, Job)
    return fields, job


def _lines(file: TextIO, most: int) -> Iterator[tuple[int, str]]:
    """Those that are not blank. One that is too long is cut, and never held whole."""
    for number in itertools.count(1):
        line = piece = file.readline(most + 1)
        if not line:
            return
        if line.strip() or len(line) > most:
            yield number, line.removesuffix("\n")
        for skipped in itertools.count():
            if not piece or piece.endswith("\n"):
                break
            if skipped == _LONGEST_SKIP:
                return
            piece = file.readline(most + 1)


def _encoded(line: str, most: int) -> bytes:
    if len(line) > most:
        raise UsageError(
            f"The job is too large: KERYX_MAX_JOB_BYTES is {most:,}. "
            "Send a reference to the data instead."
        )
    try:
        if "\0" not in line:
            return line.encode()
    except UnicodeEncodeError:
        pass
    raise UsageError("This is not UTF-8 text. Save the file as UTF-8.")

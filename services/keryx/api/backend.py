"""What routes work with, and the parameters that several of them take."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request
from pydantic import TypeAdapter, ValidationError

from keryx.api.settings import ApiSettings
from keryx.client import Client
from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Name
from keryx.settings import Settings
from keryx.store.browsing import NEWEST
from keryx.store.database import Database

_NAME: TypeAdapter[str] = TypeAdapter(Name)


@dataclass
class Backend:
    settings: Settings
    own: ApiSettings
    client: Client
    database: Database
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    open_streams: int = 0


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _job_id(
    id: Annotated[str, Path(description="The job's id, percent-encoded.")],
    job: Annotated[
        str | None,
        Query(description="Replaces the id in the path, which cannot be `.` or `..`."),
    ] = None,
) -> str:
    try:
        return _NAME.validate_python(job or unquote(id, errors="strict"))
    except (ValidationError, UnicodeDecodeError):
        raise UsageError("An id is 1 to 200 characters of UTF-8, with no control one.") from None


Served = Annotated[Backend, Depends(_backend)]
JobId = Annotated[str, Depends(_job_id)]
Limit = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[int, Query(ge=0, le=NEWEST, description="The `next` of the page before.")]
Age = Annotated[int, Query(ge=60, le=10**9, description="How far back to look.")]

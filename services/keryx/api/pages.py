"""What needs no token: the console's files, health and metrics."""

import asyncio
import hashlib
from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response

from keryx.api import metrics
from keryx.api.backend import Served
from keryx.contracts.errors import KeryxError

router = APIRouter(include_in_schema=False)

# Not the system's table, which may call a module text/plain.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PROBE_SECONDS = 3


@router.get("/")
@router.get("/console/{name}")
async def console(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in _files():
        raise HTTPException(404)
    body, tag = _files()[name]
    headers = {"ETag": tag, "Cache-Control": "no-cache"}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=_TYPES[name.rpartition(".")[2]])


@router.get("/healthz")
async def healthz() -> Response:
    return PlainTextResponse("ok\n")


@router.get("/readyz")
async def readyz(served: Served) -> Response:
    """Kafka is not asked: all but sending a job works without it."""
    if served.stopping.is_set():
        return PlainTextResponse("draining\n", 503)
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await served.database.rows("read_arrivals")
    except (KeryxError, TimeoutError):
        return PlainTextResponse("postgres is unreachable\n", 503)
    return PlainTextResponse("ok\n")


@router.get("/metrics")
async def scrape(served: Served) -> Response:
    metrics.streams.set(served.open_streams)
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    found = (files("keryx.api") / "console").iterdir()
    bodies = {f.name: f.read_bytes() for f in found if f.name.rpartition(".")[2] in _TYPES}
    return {name: (body, f'"{hashlib.sha256(body).hexdigest()}"') for name, body in bodies.items()}

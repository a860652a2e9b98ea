"""The routes, put together behind the gate."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.responses import Response

from keryx.api import figures, fleet, jobs, letters, pages, steering, steps, streams
from keryx.api.access import Access
from keryx.api.backend import Backend
from keryx.api.errors import ErrorReply, reply_to
from keryx.api.gate import Gate

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request is wrong, or is refused."},
    503: {"model": ErrorReply, "description": "Postgres or Kafka cannot be reached."},
}


def build_app(backend: Backend) -> FastAPI:
    app = FastAPI(
        title="keryx",
        summary="AI agents as durable jobs on Kafka.",
        version=version("keryx"),
        openapi_url="/v1/openapi.json",
        docs_url=None,  # both would load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _reply, RequestValidationError: _reply},
        telemetry={"tracing": False, "metrics": False, "logs": False},  # they would quote requests
    )
    app.state.backend = backend
    app.add_middleware(Gate, Access(backend.own), backend.settings)
    # This only puts the token into the OpenAPI document. The gate checks it.
    bearer = [Depends(HTTPBearer(auto_error=False))] if backend.own.token else []
    for part in (jobs, steps, streams, steering, letters, fleet, figures):
        app.include_router(part.router, prefix="/v1", responses=_ERRORS, dependencies=bearer)
    app.include_router(pages.router)
    return app


async def _reply(request: Request, error: Exception) -> Response:
    return reply_to(error)

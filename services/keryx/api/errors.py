"""Every error has one shape: `{"error": {"code": …, "message": …}}`."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from keryx.contracts.encoding import clip, dumps
from keryx.contracts.errors import NotFoundError, RefusedError, UnreachableError, UsageError
from keryx.contracts.messages import Failure, Outbound
from keryx.redaction import redact
from keryx.store.database import StatementError

log = logging.getLogger("keryx")

_KINDS = (
    (NotFoundError, 404, "not_found"),
    (RefusedError, 409, "refused"),
    (UsageError, 422, "invalid"),
    (UnreachableError, 503, "unreachable"),
)
_ROUTING = {
    404: ("no_such_route", "There is no such route. /v1/openapi.json lists them."),
    405: ("wrong_method", "This route does not take that method."),
}


class ErrorReply(Outbound):
    error: Failure


class HttpError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def reply_to(error: Exception) -> Response:
    status, failure = describe(error)
    headers = dict(getattr(error, "headers", None) or {})
    headers |= {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}.get(status, {})
    return Response(dumps(ErrorReply(error=failure)), status, headers, "application/json")


def describe(error: Exception) -> tuple[int, Failure]:
    status, code, message = _classify(error)
    return status, Failure(code=code, message=redact(message))


def _classify(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, HttpError):
        return error.status, error.code, str(error)
    if isinstance(error, HTTPException):
        return error.status_code, *_ROUTING.get(error.status_code, ("invalid", error.detail))
    if isinstance(error, RequestValidationError):  # never its input, which may be a secret
        problems = [(e["loc"][1:] or e["loc"], e["msg"]) for e in error.errors()[:5]]
        said = (f"{clip('.'.join(map(str, place)), 80)}: {cause}." for place, cause in problems)
        return 422, "invalid", " ".join(said).replace("Value error, ", "")
    for kind, status, code in _KINDS:
        if isinstance(error, kind):
            return status, getattr(error, "code", code), str(error)
    log.error("A request failed", exc_info=error)
    if isinstance(error, StatementError):
        return 500, "database_refused", f"{error}. Try `keryx doctor`."
    return 500, "internal", "The server failed. Its log has the cause."

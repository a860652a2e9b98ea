"""Gets a request through to its model, round what the server refuses."""

import logging
import time
from typing import Any

from pydantic import ValidationError

from keryx.models.adapted import complete_as_promoted
from keryx.models.context import set_by_user
from keryx.models.replies import Completion
from keryx.models.requests import Request, refused_field
from keryx.models.server import ModelServer, RefusalError, TooLongError
from keryx.runtime import DeferSignal, StepError, current_step

_AT_ONCE = 0.1  # seconds
_NEXT_TURN = 90  # seconds: the minute in which a quota comes back, and a margin
_log = logging.getLogger(__name__)


async def complete(
    server: ModelServer, request: Request, headers: dict[str, str]
) -> tuple[dict[str, Any], Completion]:
    """Sends it again without each optional field that is refused. Gives the body that passed."""
    mode = current_step().settings.model_tools
    known = server.quirks[request.model]
    found: set[str] = set()
    while True:
        quirks = known | found
        quirks = {"text": quirks | {"tools"}, "native": quirks - {"tools"}}.get(mode, quirks)
        body = request.body(quirks)
        try:
            completion = await send(server, body, headers)
            break
        except RefusalError as refusal:
            field = refused_field(body, refusal.body)
            if field is None or field in found or (field == "tools" and mode == "native"):
                raise
            if field == "nvext" and refusal.retryable and "response_format" in known:
                raise  # it has passed before, so this is the server's own trouble
            found.add(field)
            headers = headers | max_wait(has_had_a_turn=True)
    # Only now is it clear that those fields were the trouble.
    for field in found - known:
        _log.info("The server refuses `%s` for %s; working round it.", field, request.model)
    known |= found
    return body, completion


def max_wait(has_had_a_turn: bool) -> dict[str, str]:
    """A deferred step starts again, and spends its next turn as it did the last. So one that needs
    two turns of a scarce quota must wait for the second, or it would never end."""
    settings = current_step().settings
    least = min(_NEXT_TURN, settings.model_timeout / 2) if has_had_a_turn else 0
    return {"X-Keryx-Max-Wait": f"{max(settings.model_max_wait, least):.3f}"}


async def send(server: ModelServer, body: dict[str, Any], headers: dict[str, str]) -> Completion:
    """A failure that the step can outwait, or write its way round, defers it."""
    step, model = current_step(), body["model"]
    try:
        answer = await complete_as_promoted(server, body, headers)
    except TooLongError as error:
        limit = server.limits.learn_from(model, error.body)
        if limit and limit < (step.context_tokens or 0) and not set_by_user(step.settings):
            why = f"The prompt is written again, for {model}'s context of {limit:,} tokens"
            raise DeferSignal(_AT_ONCE, why) from None
        raise
    except StepError as error:
        if error.code == "model_rate_limited" and error.retryable:
            seconds = server.throttles[model].delay(time.monotonic(), step.settings.retry_seconds)
            if seconds is not None:
                raise DeferSignal(seconds, str(error)) from None
        raise
    server.throttles[model].let_through()
    try:
        return Completion.model_validate(answer)
    except ValidationError:
        reason = server.reason_in(answer) or "an empty body"
        message = server.says(f"sent no choices, but: {reason}.")
        raise StepError("model_error", message, retryable=True) from None

"""Which errors are known to pass, so that the same call could succeed a little later."""

# By name, so that httpx, its fork httpx2, openai and requests count without being imported.
_PASSING_CLASSES = {
    "TransportError",
    "APIConnectionError",
    "ConnectionError",
    "Timeout",
    "gaierror",
}


def will_pass(error: BaseException) -> bool | None:
    """None: the error says nothing either way."""
    if isinstance(retryable := getattr(error, "retryable", None), bool):
        return retryable
    for cause in (error, getattr(error, "reason", None)):  # urllib wraps the cause
        names = {kind.__name__ for kind in type(cause).__mro__}
        if isinstance(cause, TimeoutError) or names & _PASSING_CLASSES:
            return True
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(holder, name, None), int):
                return status in (408, 429) or 500 <= status < 600
    return None

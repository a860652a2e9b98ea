"""Who may call. There are no cookies, so a browser never lends another site its user's rights."""

import hashlib
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from keryx.api.errors import HttpError
from keryx.api.settings import ApiSettings
from keryx.gateway.access import is_loopback


class Access:
    def __init__(self, own: ApiSettings) -> None:
        self._token = _digest(own.token.get_secret_value()) if own.token else None
        self._hosts = own.host_names

    def check(self, headers: Headers, *, is_data: bool) -> None:
        """With a token, probes and the console's own files are open under any name."""
        if self._token is None or (is_data and self._hosts):
            self._check_host(headers.get("host", "localhost"))
        if is_data:
            _check_site(headers)
            self._check_token(headers.get("authorization", ""))

    def _check_host(self, authority: str) -> None:
        """Another site can make its own name lead here, and would then be this origin."""
        try:
            host = urlsplit(f"//{authority}").hostname or ""
        except ValueError:
            host = ""
        if host not in self._hosts and not is_loopback(host):
            message = "This server does not answer to that name. Add it to KERYX_API_HOSTS."
            raise HttpError(403, "foreign_host", message)

    def _check_token(self, authorization: str) -> None:
        scheme, _, given = authorization.partition(" ")
        if self._token and not (
            hmac.compare_digest(_digest(given.strip()), self._token) and scheme.lower() == "bearer"
        ):
            message = "Send the server's KERYX_API_TOKEN, as `Authorization: Bearer TOKEN`."
            raise HttpError(401, "unauthorized", message)


def _check_site(headers: Headers) -> None:
    if site := headers.get("sec-fetch-site"):  # it holds behind a proxy that rewrites Host, too
        is_own = site in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        is_own = origin is None or origin.partition("://")[2] == headers.get("host")
    if not is_own:
        raise HttpError(403, "foreign_origin", "Pages of other sites may not use this API.")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()

"""The socket that the API is served on. `keryx dev` opens one too, so this imports little."""

import errno
import socket

from keryx.contracts.errors import UsageError
from keryx.gateway.access import is_loopback


def listen(host: str, port: int, *, has_token: bool) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = sorted(candidates, key=lambda found: found[0])[0]  # IPv4, if any
        require_token_beyond_loopback(str(address[0]), has_token)
        return socket.create_server(address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "it is in use, perhaps by `keryx dev`. Give another --port" if is_taken else error
        raise UsageError(f"Cannot serve on {host!r}, port {port}: {cause}.") from None


def require_token_beyond_loopback(address: str, has_token: bool) -> None:
    if not has_token and not is_loopback(address):
        raise UsageError(
            f"On {address}, anyone who can reach the API could read, send and approve jobs. "
            "Set KERYX_API_TOKEN, or leave --host out."
        )


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

"""One API process, from its start to its drain."""

import asyncio
import logging
import math
import socket
from types import FrameType

import uvicorn
import uvloop

from keryx.api.app import build_app
from keryx.api.backend import Backend
from keryx.api.listening import url_of
from keryx.api.settings import ApiSettings
from keryx.client import Client
from keryx.logs import start_logging
from keryx.redaction import register_environment
from keryx.settings import Settings
from keryx.store.database import Database

log = logging.getLogger("keryx")


class _Server(uvicorn.Server):
    def __init__(self, backend: Backend) -> None:
        self._stopping = backend.stopping
        super().__init__(
            uvicorn.Config(
                build_app(backend),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,  # a URL may hold what somebody searched for
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,  # longer than a proxy's, which would meet a closed socket
                timeout_graceful_shutdown=math.ceil(backend.settings.drain_seconds),
            )
        )

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this does not raise the signal again, so the status is 0."""
        self.force_exit, self.should_exit = self.should_exit, True
        self._stopping.set()


def run_api(settings: Settings, own: ApiSettings, client: Client, listener: socket.socket) -> None:
    """Serves until SIGTERM or SIGINT, then drains. A second signal cuts the drain short."""
    start_logging(settings.log_level, settings.log_format)
    register_environment()

    async def serve() -> None:
        database = Database(settings, "keryx-api")
        server = _Server(Backend(settings, own, client, database))
        try:
            async with client:
                log.info("The console is ready at %s, with the API under /v1", url_of(listener))
                await server.serve([listener])
        finally:
            await database.close()

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(serve())

"""The process that owns a home's servers: `python -m keryx.embedded.supervisor HOME`.

It lives while any command is attached. Every server is its child and cannot outlive it.
"""

import asyncio
import json
import os
import secrets
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from keryx.contracts.errors import KeryxError
from keryx.embedded import processes
from keryx.embedded.broker import Broker
from keryx.embedded.files import is_locked, try_lock, write_held, write_private
from keryx.embedded.home import Home
from keryx.embedded.model.adapters import Adapters
from keryx.embedded.model.front_door import FrontDoor
from keryx.embedded.model.on_demand import ModelOnDemand
from keryx.embedded.model.source import CONTEXT_TOKENS, ModelSource
from keryx.embedded.model.tuning import Tuning
from keryx.embedded.postgres import Postgres

_WATCH_SECONDS = 0.1


async def supervise(home: Home) -> None:
    signalled = asyncio.Event()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(stop, signalled.set)
    with ExitStack() as servers:
        try:
            model = ModelOnDemand(ModelSource.configured(), secrets.token_hex(24), home)
            models = Adapters(model, home)
            postgres = servers.enter_context(Postgres(home.postgres))
            broker = servers.enter_context(Broker(log=home.log("broker")))
            servers.callback(models.stop)
            variables = _variables(postgres, broker, model, await FrontDoor(models).open())
            servers.enter_context(write_held(home.addresses, json.dumps(variables)))
            while not _everyone_left(home):
                if signalled.is_set():
                    raise KeryxError("The embedded stack was stopped by a signal.")
                _check(postgres.process, "The embedded Postgres stopped", postgres.log)
                _check(broker.process, "The embedded broker stopped", home.log("broker"))
                await asyncio.sleep(_WATCH_SECONDS)
        except KeryxError as error:
            write_private(home.failure, str(error))
        finally:
            home.env.unlink(missing_ok=True)
            home.addresses.unlink(missing_ok=True)


def _variables(
    postgres: Postgres, broker: Broker, model: ModelOnDemand, model_url: str
) -> dict[str, str]:
    return {
        "KERYX_KAFKA": broker.bootstrap,
        "KERYX_DATABASE_URL": postgres.url,
        "KERYX_MODEL_URL": model_url,
        "KERYX_MODEL_KEY": model.key,
        "KERYX_MODEL": model.source.default_name,
        "KERYX_MODEL_TOOLS": "text",
        "KERYX_MODEL_CONCURRENCY": str(Tuning.configured().slots),
        "KERYX_MODEL_MAX_TOKENS": "512",
        "KERYX_MODEL_CONTEXT": str(CONTEXT_TOKENS),
    }


def _everyone_left(home: Home) -> bool:
    """Once this is true, nobody can join: a newcomer waits and starts a stack of its own."""
    try:
        gate = try_lock(home.gate)
        if gate is None:
            return False
        with gate:
            if is_locked(home.users):
                return False
            home.addresses.unlink(missing_ok=True)
            return True
    except FileNotFoundError:  # The home was deleted.
        return True


def _check(process: processes.Process | None, what: str, log: Path) -> None:
    if process is None or process.poll() is not None:
        raise KeryxError(f"{what}. See {log}.")


if __name__ == "__main__":
    asyncio.run(supervise(Home(Path(sys.argv[1]))))
    os._exit(0)  # Python's own clean-up would only keep the last user waiting.

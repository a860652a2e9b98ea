"""The `keryx_app` fixture. pytest loads this wherever keryx is installed, so it imports little."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from keryx.testing.running import RunningApp


@pytest.fixture(scope="session")
def keryx_servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, str]]:
    """The embedded Postgres and broker. Override it to use servers of your own."""
    from keryx.embedded import attach

    with attach(tmp_path_factory.mktemp("keryx")) as stack:
        yield {name: stack.variables[f"KERYX_{name.upper()}"] for name in ("kafka", "database_url")}


@pytest.fixture
def keryx_app(keryx_servers: dict[str, str]) -> Iterator[Callable[..., "RunningApp"]]:
    """`keryx_app(app, model=None, **settings)` serves the app until the test ends."""
    from keryx.testing.running import RunningApp

    with ExitStack() as running:

        def start(app: Any, model: Any = None, **settings: Any) -> RunningApp:
            return running.enter_context(RunningApp(app, model, **keryx_servers | settings))

        yield start

"""Whether each promoted adapter is in its server."""

from keryx.contracts.errors import KeryxError
from keryx.doctor.findings import Finding, ok, problem, skipped
from keryx.settings import Settings
from keryx.store import adapters as store
from keryx.store.database import Database
from keryx.training.serving import Serving


async def check_adapters(settings: Settings) -> list[Finding]:
    database = Database(settings, name="keryx doctor")
    try:
        live = await store.live(database.rows)
    except KeryxError as error:
        return [skipped("adapters", str(error))]
    finally:
        await database.close()
    return [await _check(settings, adapter) for adapter in live if adapter.state == "promoted"]


async def _check(settings: Settings, adapter: store.Adapter) -> Finding:
    promoted = f"{adapter.name} is promoted on {adapter.route!r}"
    try:
        serving = await Serving.find(settings, adapter.route)
        loaded = await serving.loaded()
    except KeryxError as error:
        return skipped("adapters", f"{promoted}, and cannot be checked. {error}")
    if serving.base != adapter.base:
        why = f"it adapts {adapter.base}, and that route now has {serving.base}"
        return problem("adapters", f"{promoted}, but unused: {why}. Run `keryx adapters rollback`.")
    if adapter.name in loaded:
        return ok("adapters", f"{promoted}, and its server lists it.")
    return problem(
        "adapters",
        f"{promoted}, but its server does not list it. The next call loads it from "
        f"{adapter.path}; if that fails, {adapter.base} answers without it. "
        "Check that the server can read that folder, or run `keryx adapters rollback`.",
    )

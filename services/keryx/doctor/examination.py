"""Runs every check. None changes a server, and one that fails does not stop the others."""

import asyncio
from collections.abc import Callable, Sequence

from keryx.bus.topics import KEEPER, Topics
from keryx.doctor import fleet as fleet_checks
from keryx.doctor.adapters import check_adapters
from keryx.doctor.api import check_api
from keryx.doctor.configuration import check_app, check_embedded, check_settings
from keryx.doctor.findings import Finding, skipped
from keryx.doctor.gateway import check_gateway
from keryx.doctor.kafka import check_kafka
from keryx.doctor.model import check_models
from keryx.doctor.postgres import check_postgres
from keryx.redaction import register_environment
from keryx.settings import Settings


def examine(load_settings: Callable[[], Settings]) -> list[Finding]:
    register_environment()
    settings, findings = check_settings(load_settings)
    if settings is None:
        return findings
    roles, loaded = check_app(settings.app)
    findings += [loaded, *check_gateway(), *check_api(settings)]
    if settings.kafka or settings.database_url:
        return findings + asyncio.run(_check_servers(settings, roles))
    return [*findings, check_embedded(settings), *asyncio.run(check_models(settings))]


async def _check_servers(settings: Settings, app_roles: Sequence[str]) -> list[Finding]:
    fleet, findings = await check_postgres(settings)
    roles = [*app_roles, *(fleet.offered_roles if fleet else ())]
    lacks_keeper = fleet is not None and not fleet.serving(KEEPER)
    kafka, models = await asyncio.gather(
        check_kafka(settings, roles, count_unread=lacks_keeper), check_models(settings)
    )
    findings += kafka.findings
    if fleet is None:
        return [*findings, skipped("workers", "Needs a schema that can be read."), *models]
    return [
        *findings,
        *fleet_checks.check_workers(fleet, kafka.unread_jobs),
        *fleet_checks.check_offers(fleet),
        *fleet_checks.check_partitions(fleet, Topics(settings), kafka.partitions),
        fleet_checks.check_claims(fleet),
        *models,
        *await check_adapters(settings),
    ]

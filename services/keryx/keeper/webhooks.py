"""Tells the operator's webhook of each new wait, at least once."""

import asyncio
import hashlib
import hmac
import logging

import httpx

from keryx.logs import about
from keryx.outage import backoff
from keryx.settings import Settings
from keryx.store import upkeep
from keryx.store.database import Database
from keryx.store.upkeep import Outgoing

log = logging.getLogger("keryx")

_TIMEOUT = 10
_MOST_TRIES = 20  # over about an hour; the wait itself stays open regardless
_AT_ONCE = 20


async def notify(database: Database, settings: Settings) -> bool:
    most = _AT_ONCE if settings.wait_webhook else upkeep.BATCH
    rows = await upkeep.claim_outbox(database, "webhook", seconds=_TIMEOUT + 5, most=most)
    if rows and settings.wait_webhook:
        url = settings.wait_webhook.get_secret_value()
        async with httpx.AsyncClient() as client:
            await asyncio.gather(*(_deliver(database, settings, client, url, row) for row in rows))
    else:
        await upkeep.clear_outbox(database, rows)
    return len(rows) == most


async def _deliver(
    database: Database, settings: Settings, client: httpx.AsyncClient, url: str, row: Outgoing
) -> None:
    body = (row.body or "").encode()
    headers = {"content-type": "application/json"}
    if secret := settings.wait_webhook_secret:
        digest = hmac.new(secret.get_secret_value().encode(), body, hashlib.sha256).hexdigest()
        headers["x-keryx-signature"] = f"sha256={digest}"
    try:
        async with (
            asyncio.timeout(_TIMEOUT),
            client.stream("POST", url, content=body, headers=headers, timeout=None) as response,
        ):
            problem = None if response.is_success else f"HTTP {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        problem = type(error).__name__  # its text may hold the URL, which is a secret
    if problem and row.tries < _MOST_TRIES:
        if row.tries == 1:
            log.warning("The webhook failed (%s); retrying", problem, extra=about(row.job_id))
        await upkeep.postpone_outbox(database, [row], backoff(row.tries - 1, 1, 400))
        return
    if problem:
        log.error("Gave up on the webhook (%s)", problem, extra=about(row.job_id))
    await upkeep.clear_outbox(database, [row])

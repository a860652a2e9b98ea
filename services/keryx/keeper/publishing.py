"""Moves results, events and dead letters from the outbox to their topics, at least once."""

import json
from collections.abc import Iterator
from typing import Any

from keryx import metrics
from keryx.bus.producer import DELIVERY_SECONDS, Bus, Record
from keryx.contracts.encoding import dumps
from keryx.faults import fault_point
from keryx.keeper.endings import note_ending
from keryx.store import upkeep
from keryx.store.database import Database
from keryx.store.upkeep import OutboxKind, Outgoing

_BATCH: dict[OutboxKind, int] = {"result": 100, "events": 50, "letter": 50}
_SMALLEST_LIMIT = 4096


async def publish(database: Database, bus: Bus, kind: OutboxKind) -> bool:
    if bus.outage.is_on:
        return False
    rows = await upkeep.claim_outbox(
        database,
        kind,
        seconds=DELIVERY_SECONDS + 1,
        most=_BATCH[kind],
        payload_bytes=bus.settings.max_publish_bytes // 2,  # base64 grows it by a third
    )
    if not rows:
        return False
    fault_point("before_publish")
    unsent = await _send(bus, kind, rows, bus.settings.max_publish_bytes)
    fault_point("after_publish")
    sent = [row for row in rows if row.id not in unsent]
    await upkeep.clear_outbox(database, sent)
    for row in sent:
        if row.trace and row.trace["ended"]:
            note_ending(row, row.trace)
        elif kind == "letter" and row.body:
            metrics.count_letter(json.loads(row.body)["kind"])
    return len({row.id for row in sent}) == _BATCH[kind] or _is_large(sent)


def _is_large(rows: list[Outgoing]) -> bool:
    """Then it was their size that ended the claim, and more may be waiting."""
    return sum(len(row.body or "") for row in rows) > 2**20


async def _send(bus: Bus, kind: OutboxKind, rows: list[Outgoing], limit: int) -> set[int]:
    """Returns the rows that did not get through, which come back when their claim runs out."""
    records = [(row, record) for row in rows for record in _records(bus, kind, row, limit)]
    outcomes = await bus.publish([record for _, record in records])
    unsent: set[int] = set()
    too_large: dict[int, Outgoing] = {}  # by identity, as rows of events share an id
    for (row, record), failure in zip(records, outcomes, strict=True):
        if failure and failure.is_too_large and limit > _SMALLEST_LIMIT:
            too_large[id(row)] = row  # this broker's limit is lower than ours
        elif failure:
            bus.warn(f"Cannot publish to {record.topic}: {failure.reason}. It stays in Postgres.")
            unsent.add(row.id)
    if too_large:
        unsent |= await _send(bus, kind, list(too_large.values()), _SMALLEST_LIMIT)
    return unsent


def _records(bus: Bus, kind: OutboxKind, row: Outgoing, limit: int) -> Iterator[Record]:
    topic = {"result": bus.topics.results, "events": bus.topics.events}.get(kind, bus.topics.dlq)
    traceparent = row.trace["traceparent"] if row.trace else None
    if row.body is not None:
        for body in row.body.split("\n") if kind == "events" else [row.body]:
            value = body.encode()
            if kind != "events" or len(value) > limit:  # Postgres spaces its JSON out
                value = _shrunk(kind, json.loads(value), limit)
            yield Record(topic, row.job_id, value, traceparent)


def _shrunk(kind: OutboxKind, message: dict[str, Any], limit: int) -> bytes:
    """The message on one line, without as many of its large parts as it takes to fit."""
    if kind == "result":
        waits = [wait | {"value": None} for wait in message["waiting"]]
        effects = [effect | {"arguments": None} for effect in message["effects"]]
        cuts: list[dict[str, Any]] = [
            {"reference": message["id"], "output": None, "waiting": waits, "effects": effects},
            {"metadata": {}},
            {"waiting": waits[:10], "effects": effects[:10]},
        ]
    elif kind == "letter":
        cuts = [{"payload_base64": None, "payload_truncated": True}]
    else:
        cuts = [dict.fromkeys(("tool_args", "tool_output", "content", "detail"))]
    while len(value := dumps(message).encode()) > limit and cuts:
        message |= cuts.pop(0)
    return value

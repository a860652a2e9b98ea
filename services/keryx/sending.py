"""How a client's checked jobs get onto Kafka, and are safe once sent."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence

from opentelemetry import trace

from keryx import tracing
from keryx.bus.admin import ensure_topics
from keryx.bus.producer import Bus, Record
from keryx.contracts.errors import RefusedError, UnreachableError
from keryx.contracts.messages import Job
from keryx.settings import Settings
from keryx.store import jobs, reading
from keryx.store.database import Database
from keryx.store.jobs import NewJob

_SUBMIT_BATCH, _SUBMIT_BYTES = 500, 2**20  # well within what the embedded broker keeps
_EMBEDDED_INTAKE_SECONDS = 3.0


class Sender:
    """It connects when it first sends. The database must be migrated by then."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._bus: Bus | None = None
        self._connecting = asyncio.Lock()
        self._in_transit: OrderedDict[str, float] = OrderedDict()  # until when, the oldest first

    async def close(self) -> None:
        if self._bus:
            await self._bus.close()
            self._bus = None

    async def send(self, checked: Sequence[tuple[Job, str]]) -> None:
        """Each job with its text, in order. None is sent if one reuses another job's id."""
        await self._refuse_conflicts([job for job, _ in checked])
        batch: list[tuple[Job, str]] = []
        size = 0
        for job, text in checked:
            if batch and (len(batch) >= _SUBMIT_BATCH or size + len(text) > _SUBMIT_BYTES):
                await self._send(batch)
                batch, size = [], 0
            batch.append((job, text))
            size += len(text)
        if batch:
            await self._send(batch)

    async def send_again(self, job: Job, text: str, rejected_id: str | None) -> None:
        """In place of a rejected message, whose id it may take."""
        await self._connected_bus()
        if job.id == rejected_id:
            await jobs.free_rejected_id(self._database, job.id)
        await self.send([(job, text)])
        await reading.await_arrival(self._database, [job.id], self._settings.connect_seconds)

    async def await_arrival(self, id: str) -> None:
        """Gives a keeper time to take the job in, if it was only just sent from here."""
        if (until := self._in_transit.get(id)) is not None:
            await reading.await_arrival(self._database, [id], until - time.monotonic())
            self._in_transit.pop(id, None)

    async def _connected_bus(self) -> Bus:
        async with self._connecting:
            if self._bus is None:
                bus = Bus(self._settings, durable=True)
                try:
                    await bus.connect()
                    await ensure_topics(bus, [bus.topics.jobs])
                except BaseException:
                    await bus.close()
                    raise
                self._bus = bus
        return self._bus

    async def _refuse_conflicts(self, sent: Sequence[Job]) -> None:
        known = await reading.digests(self._database, [job.id for job in sent])
        for job in sent:
            digest = job.digest()
            if known.setdefault(job.id, digest) != digest:
                raise RefusedError(f"The id {job.id} is already used, with other content.")

    async def _send(self, batch: Sequence[tuple[Job, str]]) -> None:
        bus = await self._connected_bus()
        sender = tracing.traceparent_of(trace.get_current_span())
        # A thread's jobs share a partition, so that they arrive in order.
        records = [
            Record(bus.topics.jobs, job.thread or job.id, text.encode(), sender)
            for job, text in batch
        ]
        for (job, _), failure in zip(batch, await bus.publish(records), strict=True):
            if failure:
                raise UnreachableError(
                    f"Kafka at {self._settings.kafka} did not take job {job.id}: {failure.reason}. "
                    "It is safe to send again under the same id."
                )
        if bus.is_embedded:
            await self._make_durable(batch, sender)
        else:
            self._note_in_transit([job.id for job, _ in batch])

    def _note_in_transit(self, ids: Sequence[str]) -> None:
        now, in_transit = time.monotonic(), self._in_transit
        while in_transit and next(iter(in_transit.values())) < now:
            in_transit.popitem(last=False)
        for id in ids:
            in_transit[id] = now + self._settings.connect_seconds
            in_transit.move_to_end(id)

    async def _make_durable(self, batch: Sequence[tuple[Job, str]], sender: str | None) -> None:
        """The embedded broker is in memory, so a job is safe only once Postgres has it."""
        workers = await reading.workers(self._database)
        has_keeper = any(worker.alive and "keeper" in worker.roles for worker in workers)
        ids = [job.id for job, _ in batch]
        missing = await reading.await_arrival(
            self._database, ids, _EMBEDDED_INTAKE_SECONDS * has_keeper
        )
        if missing:  # their messages will then be repeats
            new = [
                NewJob.of(job, text, tracing.new_trace(sender), self._settings)
                for job, text in batch
                if job.id in missing
            ]
            await jobs.accept(self._database, new)

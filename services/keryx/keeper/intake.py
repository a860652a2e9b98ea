"""Each message on the jobs topic becomes a job, is known as a repeat, or is dead-lettered."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial

from keryx import tracing
from keryx.batching import Batcher
from keryx.bus.consumer import Message
from keryx.bus.topics import Topics
from keryx.contracts.messages import Job
from keryx.contracts.parsing import RejectedMessageError, parse_message
from keryx.logs import about
from keryx.settings import Settings
from keryx.spans import annotate, messaging
from keryx.store import jobs
from keryx.store.database import Database, StatementError
from keryx.store.jobs import DecisionRefusedError, NewJob

log = logging.getLogger("keryx")


class Intake:
    """Everything here can be done twice, as it is when a keeper dies before storing its offset."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._group = Topics(settings).group("keeper")
        self._accept = Batcher(partial(jobs.accept, database))

    async def take(self, messages: Sequence[Message]) -> None:
        """Runs of jobs share a statement; anything else waits for the jobs that came before it."""
        run: list[tuple[Message, NewJob]] = []
        for message in messages:
            if message.dropped_before:
                await self._report_loss(message)
            try:
                parsed = parse_message(
                    message.value,
                    max_bytes=self._settings.max_job_bytes,
                    max_nesting=self._settings.max_nesting,
                )
                if isinstance(parsed, Job):
                    request = (message.value or b"").decode("utf-8-sig")
                    trace = tracing.new_trace(message.traceparent)
                    new = NewJob.of(parsed, request, trace, self._settings, message.source)
                    run.append((message, new))
                    continue
                await self._accept_all(run)
                await jobs.decide(self._database, parsed, message.source)
            except RejectedMessageError as rejection:
                await self._accept_all(run)
                await self._reject(message, rejection)
            except (DecisionRefusedError, StatementError) as refusal:
                code = getattr(refusal, "code", "unstorable")
                fields = {"id": parsed.id, "type": parsed.type}
                await self._reject(message, RejectedMessageError(code, str(refusal), fields))
        await self._accept_all(run)

    async def _accept_all(self, run: list[tuple[Message, NewJob]]) -> None:
        began = time.time()
        replies = [self._accept(new, len(new.request)) for _, new in run]
        verdicts = await asyncio.gather(*replies, return_exceptions=True)
        for (message, new), verdict in zip(run, verdicts, strict=True):
            if isinstance(verdict, BaseException):
                rejection = RejectedMessageError("unstorable", str(verdict), {"id": new.id})
                await self._reject(message, rejection)
            elif verdict == "accepted":
                self._trace(message, new, began)
        run.clear()

    async def _reject(self, message: Message, rejection: RejectedMessageError) -> None:
        trace = tracing.new_trace(message.traceparent)
        ids = about(rejection.id, trace[0])
        log.warning("Dead-lettered %s: %s", message.source, rejection, extra=ids)
        await jobs.reject(self._database, rejection, message.value, message.source, trace)

    async def _report_loss(self, after: Message) -> None:
        loss = RejectedMessageError(
            "messages_lost",
            f"{after.dropped_before:,} messages on {after.topic} were LOST before a keeper read "
            "them: the embedded broker keeps only about 5 MB a partition. Send them again, with "
            "`keryx submit`, which waits until each is stored.",
        )
        log.error("%s", loss)
        await jobs.reject(self._database, loss, None, f"before {after.source}", ("", None))

    def _trace(self, message: Message, new: NewJob, began: float) -> None:
        span = tracing.start_transition(f"process {message.topic}", new.traceparent, started=began)
        names = {"keryx.job.id": new.id, "messaging.consumer.group.name": self._group}
        place = (message.partition, message.offset)
        annotate(span, names | messaging("process", message.topic, place))
        span.end()

"""A process's connection to Kafka: it produces, and notices outages for all of its consumers."""

import asyncio
import contextlib
import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from keryx.bus.identities import TopicIdentities
from keryx.bus.topics import KEEPER, Topics
from keryx.contracts.errors import UnreachableError, UsageError
from keryx.contracts.messages import Announcement
from keryx.faults import fault_point
from keryx.outage import Outage
from keryx.redaction import redact
from keryx.settings import Settings

log = logging.getLogger("keryx")

DELIVERY_SECONDS = 5
_REPEAT_WARNING_SECONDS = 300
_POLL_SECONDS = 0.1
_IF_IT_CAN = contextlib.suppress(BufferError, KafkaException)
_CONNECTION_ERRORS = (
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TRANSPORT,
    KafkaError._RESOLVE,
    KafkaError._AUTHENTICATION,
    KafkaError._SSL,
    KafkaError._TIMED_OUT,
)


class Record(NamedTuple):
    topic: str
    key: str | None
    value: bytes | None
    traceparent: str | None = None


class Undelivered(NamedTuple):
    reason: str
    is_too_large: bool


class Bus:
    """A durable bus waits for every replica and keeps order. Step events need neither."""

    def __init__(self, settings: Settings, *, durable: bool) -> None:
        if not settings.kafka:
            raise UsageError("No broker is set. Start `keryx dev`, or set KERYX_KAFKA.")
        self.settings = settings
        self.topics = Topics(settings)
        self.outage = Outage(f"Kafka at {settings.kafka}")
        self.is_embedded = False
        self._last_error = "no answer"
        self._is_connected = False
        self._in_doubt = False
        self._warned: dict[str, float] = {}
        self._closing = threading.Event()
        self._batch_is_whole = threading.Event()
        self._is_gathering = False
        self._poller = threading.Thread(target=self._poll, daemon=True)
        self._options = {
            "acks": "all" if durable else 1,
            "max.in.flight": 1 if durable else 5,
            "linger.ms": 5,  # at most: a batch is flushed as soon as it is whole
            "message.timeout.ms": DELIVERY_SECONDS * 1000,
            "message.max.bytes": 2 * max(settings.max_job_bytes, settings.max_publish_bytes),
            "partitioner": "murmur2_random",  # as Java clients do
        }
        self._producer = self.new_client(Producer, self._options)
        self._replacing = threading.Lock()
        self._identities: TopicIdentities | None = None
        self.topics_in_use: set[str] = set()
        self.replaced_at: dict[str, float] = {}  # when each was last found to have been made anew

    def new_client(self, kind: Any, options: dict[str, Any]) -> Any:
        common = {
            "bootstrap.servers": self.settings.kafka,
            "client.id": "keryx",
            "log_level": 6 if self.settings.log_level == "DEBUG" else 0,
            "error_cb": self.note_error,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 2000,
            "topic.metadata.refresh.interval.ms": 15_000,
        }
        try:
            return kind(common | options | self.settings.kafka_options)
        except KafkaException as error:
            cause = redact(error.args[0].str())
            raise UsageError(f"A KERYX_KAFKA_* setting is wrong: {cause}") from None

    async def connect(self) -> None:
        self._poller.start()
        try:
            cluster = await asyncio.to_thread(self.describe, None, self.settings.connect_seconds)
        except KafkaException:
            raise UnreachableError(
                f"Cannot use Kafka at {self.settings.kafka}: {self._last_error}. "
                "Check that it is running, and the KERYX_KAFKA settings."
            ) from None
        self.is_embedded = (cluster.cluster_id or "").startswith("mockCluster")
        if not self.is_embedded:
            self._identities = TopicIdentities(self.new_client(AdminClient, {}))
        self._is_connected = True

    def describe(self, topic: str | None, seconds: float) -> Any:
        """Blocks. Naming a topic also creates it, on a broker that does so on first use."""
        return self._producer.list_topics(topic, seconds)

    def announce(self, steps: Iterable[Announcement]) -> None:
        """Never blocks and never fails: a step whose event is lost is found in Postgres."""
        for step in steps:
            fault_point("before_announce")
            # Siblings spread over the partitions; a job's other steps go where its state is cached.
            key = f"{step.job_id}/{step.step}" if step.is_sibling else step.job_id
            topic = self.topics.steps(step.role, high=step.priority == 0 and step.role != KEEPER)
            with _IF_IT_CAN:
                self._produce(topic, key, step.event(), step.traceparent)
            fault_point("after_announce")
            if not self._is_gathering:  # steps that shared a commit all announce in this turn
                self._is_gathering = True
                asyncio.get_running_loop().call_soon(self._end_batch)

    async def publish(self, records: Sequence[Record]) -> list[Undelivered | None]:
        """Returns once the broker has each record, or DELIVERY_SECONDS have passed."""
        loop = asyncio.get_running_loop()
        finished = asyncio.Event()
        outcomes: dict[int, Undelivered | None] = {}

        def settle(n: int, error: KafkaError | None, _message: object = None) -> None:
            outcomes[n] = None if error is None else _undelivered(error)
            if len(outcomes) == len(records):
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(finished.set)

        for n, record in enumerate(records):
            try:
                self._produce(*record, partial(settle, n))
            except BufferError:
                settle(n, KafkaError(KafkaError._QUEUE_FULL))
            except KafkaException as error:
                settle(n, error.args[0])
        if records:
            self._end_batch()
            await finished.wait()
        return [outcomes[n] for n in range(len(records))]

    async def close(self) -> None:
        self._closing.set()
        self._end_batch()
        await asyncio.to_thread(_retire, self._producer, 0 if self.outage.is_on else 1)
        if self._poller.is_alive():
            await asyncio.to_thread(self._poller.join)

    def note_error(self, error: KafkaError) -> None:
        if error.code() not in _CONNECTION_ERRORS:
            by_topic = re.sub(r" \[\d+\]", "", error.str())  # not once for each partition
            self.warn(f"Kafka reports: {redact(by_topic)}")
            return
        self._in_doubt = True
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            cause = error.str().partition(": ")[2] or error.str()
            self._last_error = redact(cause.partition(" (after ")[0])

    def warn(self, message: str) -> None:
        """Logs a standing problem now and then, rather than at every try."""
        if self.outage.is_on:
            return
        now = time.monotonic()
        self._warned = {m: t for m, t in self._warned.items() if now - t < _REPEAT_WARNING_SECONDS}
        if message not in self._warned:
            self._warned[message] = now
            log.warning("%s", message)

    def _produce(
        self,
        topic: str,
        key: str | None,
        value: bytes | None,
        traceparent: str | None,
        on_delivery: Callable[..., None] | None = None,
    ) -> None:
        headers = [("traceparent", traceparent)] if traceparent else None
        self.topics_in_use.add(topic)
        with self._replacing:
            self._producer.produce(topic, value, key, on_delivery=on_delivery, headers=headers)

    def _end_batch(self) -> None:
        self._is_gathering = False
        self._batch_is_whole.set()

    def _poll(self) -> None:
        while not self._closing.is_set():
            if self._batch_is_whole.wait(_POLL_SECONDS):
                self._batch_is_whole.clear()
                if self._producer.flush(_POLL_SECONDS):  # some are yet to be delivered
                    self._batch_is_whole.set()
            else:
                self._producer.poll(0)
            if self._in_doubt and self._is_connected:
                self._check_connection()
            if self._identities and (
                replaced := self._identities.replaced_among(self.topics_in_use.copy())
            ):
                self._start_afresh(replaced)

    def _start_afresh(self, replaced: set[str]) -> None:
        fresh = self.new_client(Producer, self._options)
        with self._replacing:
            stale, self._producer = self._producer, fresh
        self.replaced_at |= dict.fromkeys(replaced, time.monotonic())
        _retire(stale, 0.5)

    def _check_connection(self) -> None:
        # One dropped connection is no outage; the brokers' silence is.
        self._in_doubt = False
        try:
            self.describe(self.topics.jobs, 1)
        except KafkaException:
            self._in_doubt = True
            self.outage.begin(self._last_error)
        else:
            self.outage.end()


def _retire(producer: Producer, seconds: float) -> None:
    producer.flush(seconds)
    producer.purge()
    producer.flush(0.5)  # its callers hear that the rest were not delivered


def _undelivered(error: KafkaError) -> Undelivered:
    too_large = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
    return Undelivered(redact(error.str()), error.code() in too_large)

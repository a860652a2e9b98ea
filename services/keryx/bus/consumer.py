"""One consumer of a role's topics, owned by one thread. It keeps polling however slow the steps."""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from keryx.bus.producer import Bus
from keryx.faults import fault_point
from keryx.watchdog import Turn

_MOST_UNFINISHED_BYTES = 32 * 2**20  # for each topic; past it, fetching pauses
_MESSAGE_OVERHEAD = 400
_POLL_SECONDS = 0.2
_REWIND_SECONDS = 30  # for the group to settle after a topic was made anew


class Message(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    value: bytes | None
    traceparent: str | None
    dropped_before: int  # messages that the embedded broker discarded unread, just before this one

    @property
    def source(self) -> str:
        """Offsets start again in a topic that is made anew; with the time, this stays unique."""
        return f"{self.topic}[{self.partition}]@{self.offset} t={self.timestamp}"

    @property
    def weight(self) -> int:
        return len(self.value or b"") + _MESSAGE_OVERHEAD


class Subscription:
    """Calls `receive` on the event loop. An offset is stored only once `finish` has been told."""

    def __init__(self, bus: Bus, role: str, receive: Callable[[list[Message]], None]) -> None:
        self._bus = bus
        self._role = role
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._finished: dict[tuple[str, int], int] = {}
        self._unfinished_bytes: Counter[str] = Counter()
        self._paused: set[tuple[str, int]] = set()  # a partition stays paused through a rebalance
        self._expected: dict[tuple[str, int], int] = {}
        self._stopping = threading.Event()
        self._topics = bus.topics.consumed_by(role)
        bus.topics_in_use.update(self._topics)
        self._subscribe()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        threading.Thread(target=self._run, daemon=True).start()

    def finish(self, messages: Iterable[Message]) -> None:
        """Messages of a partition must be finished in order."""
        with self._lock:
            for message in messages:
                self._finished[message.topic, message.partition] = message.offset + 1
                self._unfinished_bytes[message.topic] -= message.weight

    async def watch(self) -> None:
        """Raises what ends the consumer's thread, if anything does."""
        await asyncio.shield(self._ended)

    async def leave(self) -> None:
        self._stopping.set()
        await asyncio.wait([self._ended], timeout=3)  # a broker that is down would hold us longer

    def _subscribe(self) -> None:
        options: dict[str, Any] = {
            "group.id": self._bus.topics.group(self._role),
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": 1000,
            "fetch.queue.backoff.ms": 20,
            "queued.max.messages.kbytes": 16_384,
        }
        if self._bus.is_embedded:
            # It answers an empty fetch only after the full wait, and rebalances faster this way.
            options |= {"group.protocol": "consumer", "fetch.wait.max.ms": 5}
        # Range shares out each topic. The sticky assignors balance only the total, and would give
        # one of two workers nothing but the high lane.
        elif self._bus.settings.kafka_options.get("group.protocol") == "consumer":
            options |= {"group.remote.assignor": "range"}
        else:
            options |= {
                "partition.assignment.strategy": "range",
                "session.timeout.ms": 6000,  # the shortest that brokers allow by default
                "heartbeat.interval.ms": 500,  # also how soon a rebalance is noticed
            }
        self._subscribed_at = time.monotonic()
        strategy = (options | self._bus.settings.kafka_options).get("partition.assignment.strategy")
        self._is_incremental = strategy in (None, "cooperative-sticky")
        self._consumer = self._bus.new_client(Consumer, options)
        self._consumer.subscribe(self._topics, on_assign=self._on_assign)

    def _start_afresh(self) -> None:
        self._consumer.close()
        self._subscribe()

    def _replaced_since(self, moment: float) -> list[str]:
        return [t for t in self._topics if self._bus.replaced_at.get(t, moment) > moment]

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                with Turn(f"the {self._role} consumer"):
                    self._store_offsets()
                    self._pause_full_topics()
                    self._poll()
                    if self._replaced_since(self._subscribed_at):
                        self._start_afresh()
            self._store_offsets()
            self._consumer.close()
        except Exception as error:
            self._tell_loop(self._ended.set_exception, error)
        else:
            self._tell_loop(self._ended.set_result, None)

    def _poll(self) -> None:
        first = self._consumer.poll(_POLL_SECONDS)
        if first is None:
            return
        messages = []
        is_fatal = False
        for fetched in (first, *self._consumer.consume(500, 0)):
            if (error := fetched.error()) is None:
                messages.append(self._unwrap(fetched))
            elif error.code() != KafkaError._PARTITION_EOF:
                self._bus.note_error(error)
                is_fatal = is_fatal or error.fatal()
        with self._lock:
            for message in messages:
                self._unfinished_bytes[message.topic] += message.weight
        if messages:
            self._tell_loop(self._receive, messages)
        if is_fatal and not self._stopping.wait(1):
            self._start_afresh()

    def _unwrap(self, fetched: Any) -> Message:
        topic, partition, offset = fetched.topic(), fetched.partition(), fetched.offset()
        dropped = 0
        if (expected := self._expected.get((topic, partition))) is not None:
            dropped = max(0, offset - expected)
            self._expected[topic, partition] = offset + 1
        try:
            traceparent = dict(fetched.headers() or ()).get("traceparent")
        except (UnicodeDecodeError, SystemError):  # a header's name is not text
            traceparent = None
        return Message(
            topic,
            partition,
            offset,
            fetched.timestamp()[1],
            fetched.value(),
            traceparent and traceparent.decode("latin-1"),
            dropped,
        )

    def _on_assign(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        # Offsets from the old topic would skip the new one's first messages. Repeats do no harm.
        if replaced := self._replaced_since(time.monotonic() - _REWIND_SECONDS):
            for partition in partitions:
                if partition.topic in replaced:
                    partition.offset = OFFSET_BEGINNING
            (consumer.incremental_assign if self._is_incremental else consumer.assign)(partitions)
        # On Apache Kafka, transactions and compaction leave gaps that are no loss.
        jobs = [p for p in partitions if p.topic == self._bus.topics.jobs]
        if self._bus.is_embedded and jobs:
            with contextlib.suppress(KafkaException):
                for start in consumer.committed(jobs, timeout=2):
                    self._expected[start.topic, start.partition] = max(0, start.offset)

    def _store_offsets(self) -> None:
        with self._lock:
            finished, self._finished = self._finished, {}
        if finished:
            fault_point("before_offset_store")
            offsets = [TopicPartition(*place, offset) for place, offset in finished.items()]
            with contextlib.suppress(KafkaException):  # they have moved to another member
                self._consumer.store_offsets(offsets=offsets)
            fault_point("after_offset_store")

    def _pause_full_topics(self) -> None:
        with self._lock:
            full = {t for t, n in self._unfinished_bytes.items() if n > _MOST_UNFINISHED_BYTES}
        if full or self._paused:
            assigned = {(p.topic, p.partition) for p in self._consumer.assignment()}
            pausing = {place for place in assigned if place[0] in full}
            resuming = (assigned & self._paused) - pausing
            self._paused |= pausing
            with contextlib.suppress(KafkaException):
                self._consumer.pause([TopicPartition(*place) for place in pausing])
                self._consumer.resume([TopicPartition(*place) for place in resuming])
                self._paused -= resuming

    def _tell_loop(self, callback: Callable[[Any], None], argument: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, argument)

"""Plain Kafka clients that know nothing of keryx, as any user's would be."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from benchmarks.harness.running import BenchmarkError

PATIENCE = 120


def client_options(kafka: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": kafka,
        "log_level": 0,
        "reconnect.backoff.max.ms": 500,
        "socket.nagle.disable": True,
    }


class Sender:
    """Keeps trying through a broker's restart, and `flush` says so if anything did not arrive."""

    def __init__(self, kafka: str, topic: str) -> None:
        self._topic = topic
        self._failures: list[KafkaError] = []
        options = {"acks": "all", "linger.ms": 0, "partitioner": "murmur2_random"}
        self._producer = Producer(client_options(kafka) | options)
        self._producer.list_topics(topic, PATIENCE)

    def send(self, message: dict[str, Any]) -> None:
        self._producer.produce(
            self._topic, json.dumps(message), message["id"], on_delivery=self._note
        )
        self._producer.poll(0)

    def flush(self) -> None:
        if self._producer.flush(PATIENCE) or self._failures:
            raise BenchmarkError(f"Kafka did not take every message: {self._failures[:1]}")

    def _note(self, error: KafkaError | None, _message: object) -> None:
        if error:
            self._failures.append(error)


class Reader:
    """Reads every partition of some topics, in no group."""

    def __init__(
        self, kafka: str, *topics: str, start: int = OFFSET_BEGINNING, fetch_wait_ms: int = 100
    ) -> None:
        options = {
            "group.id": "benchmark",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": fetch_wait_ms,
        }
        self._consumer = Consumer(client_options(kafka) | options)
        known = self._consumer.list_topics(timeout=PATIENCE).topics
        places = [(t, number) for t in topics if t in known for number in known[t].partitions]
        self._not_yet_at_end = set(places)
        self._consumer.assign([TopicPartition(*place, start) for place in places])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._consumer.close()

    def messages(self, seconds: float = 0) -> Sequence[Any]:
        """What has arrived, waiting up to `seconds` for the first."""
        first = self._consumer.poll(seconds)
        fetched = [] if first is None else [first, *self._consumer.consume(10_000, 0)]
        for message in fetched:
            if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
                self._not_yet_at_end.discard((message.topic(), message.partition()))
        return [message for message in fetched if not message.error()]

    def values(self, seconds: float = 0) -> list[dict[str, Any]]:
        return [json.loads(message.value()) for message in self.messages(seconds)]

    def values_to_the_end(self) -> Iterator[dict[str, Any]]:
        deadline = time.monotonic() + PATIENCE
        while self._not_yet_at_end:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"Could not read to the end of {self._not_yet_at_end}.")
            yield from self.values(0.1)

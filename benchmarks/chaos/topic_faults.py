"""The faults that are done to topics: deleting them, and repeating their messages."""

import time

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from benchmarks.harness.fleet import Fleet
from benchmarks.harness.kafka import PATIENCE, Reader, client_options

_OFFSET_TAIL = -2000  # librdkafka reads this, less n, as the last n messages of a partition
_OLD_MESSAGES = 20
_COPYING_SECONDS = 3
_COPY = ("benchmark-copy", b"")


def wipe_step_topics(fleet: Fleet) -> int:
    """Returns how many were deleted. Making them again is left to keryx."""
    admin = AdminClient(client_options(fleet.servers.kafka))
    topics = _step_topics(fleet, admin)
    if topics:
        for deletion in admin.delete_topics(topics, request_timeout=PATIENCE).values():
            deletion.result()
    return len(topics)


def duplicate_events(fleet: Fleet) -> int:
    """Repeats recent step events, jobs and answers, then each new one. Returns how many arrived."""
    kafka = fleet.servers.kafka
    producer = Producer(client_options(kafka))
    topics = [fleet.topic("jobs"), *_step_topics(fleet, producer)]
    errors: list[object] = []
    with Reader(kafka, *topics, start=_OFFSET_TAIL - _OLD_MESSAGES) as reader:
        deadline = time.monotonic() + _COPYING_SECONDS
        while time.monotonic() < deadline:
            for message in reader.messages(0.1):
                if _COPY[0] not in dict(headers := message.headers() or []):
                    # Without a key, so that another consumer races the original's for the step.
                    producer.produce(
                        message.topic(),
                        message.value(),
                        headers=[*headers, _COPY],
                        on_delivery=lambda error, _: errors.append(error),
                    )
    producer.flush(PATIENCE)
    return errors.count(None)


def _step_topics(fleet: Fleet, client: AdminClient | Producer) -> list[str]:
    known = client.list_topics(timeout=PATIENCE).topics
    return [topic for topic in known if topic.startswith(fleet.topic("steps."))]

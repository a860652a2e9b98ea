"""Read-only questions about a cluster. None creates a topic, produces or joins a group."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]  # documented, but not re-exported
    AdminClient,
    ConfigResource,
    ResourceType,
)

from keryx.bus.producer import Bus
from keryx.bus.topics import KEEPER
from keryx.contracts.errors import UnreachableError
from keryx.redaction import redact

T = TypeVar("T")

# The operations allowed on a topic or group; None if the broker does not tell.
Allowed = frozenset[str] | None

_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
_ABSENT = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.GROUP_ID_NOT_FOUND)
_NOT_READY = (
    KafkaError._TIMED_OUT,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_LEADER_FOR_PARTITION,
)
_TRY_SECONDS = 2


class Inspector:
    """Every call blocks, for a time that `connect_seconds` bounds."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._seconds = bus.settings.connect_seconds
        self._admin = bus.new_client(AdminClient, {"allow.auto.create.topics": False})

    def partitions(self) -> dict[str, int]:
        """Of every topic that exists and may be described."""
        with _asking("list its topics"):
            found = self._bus.describe(None, self._seconds).topics
        return {name: len(topic.partitions) for name, topic in found.items()}

    def allowed_on_topics(self, names: Sequence[str]) -> dict[str, Allowed]:
        """A topic known to be missing is left out. Kafka does not say so of one that it hides."""
        with _asking("describe the topics"):
            replies = self._admin.describe_topics(
                TopicCollection(list(names)),
                include_authorized_operations=True,
                request_timeout=self._seconds,
            )
            return _allowed(replies)

    def allowed_on_groups(self, names: Sequence[str]) -> dict[str, Allowed]:
        def ask() -> dict[str, Allowed]:
            replies = self._admin.describe_consumer_groups(
                list(names), include_authorized_operations=True, request_timeout=_TRY_SECONDS
            )
            return dict.fromkeys(names) | _allowed(replies)

        with _asking("describe the consumer groups"):
            return self._once_ready(ask)

    def message_limits(self, names: Sequence[str]) -> dict[str, int]:
        """A topic whose settings may not be read is left out."""
        limits: dict[str, int] = {}
        if not names:
            return limits
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        with _asking("describe the topics' settings"):
            replies = self._admin.describe_configs(resources, request_timeout=self._seconds)
            for resource, reply in replies.items():
                if _error_code(reply) not in (*_DENIED, *_ABSENT):
                    entry = reply.result().get("max.message.bytes")
                    if entry and entry.value:
                        limits[resource.name] = int(entry.value)
        return limits

    def unread_jobs(self, partitions: int) -> int:
        """Messages on the jobs topic that no keeper has taken in."""
        topics = self._bus.topics
        # It never subscribes, so it reads the group's offsets without becoming a member.
        options = {"group.id": topics.group(KEEPER), "enable.auto.commit": False}
        consumer = self._bus.new_client(Consumer, options)
        places = [TopicPartition(topics.jobs, number) for number in range(partitions)]

        def ask() -> int:
            unread = 0
            for place in consumer.committed(places, timeout=self._seconds):
                ends = consumer.get_watermark_offsets(place, timeout=self._seconds)
                if ends is None:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                unread += max(0, ends[1] - max(ends[0], place.offset))
            return unread

        try:
            with _asking(f"tell how much of {topics.jobs} is unread"):
                return self._once_ready(ask)
        finally:
            consumer.close()

    def _once_ready(self, ask: Callable[[], T]) -> T:
        """A new topic's leaders, and a new cluster's group coordinator, take a moment to start."""
        deadline = time.monotonic() + 2 * self._seconds
        while True:
            try:
                return ask()
            except KafkaException as error:
                if error.args[0].code() not in _NOT_READY or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)


def _allowed(replies: dict[str, Future[Any]]) -> dict[str, Allowed]:
    allowed: dict[str, Allowed] = {}
    for name, reply in replies.items():
        code = _error_code(reply)
        if code in _DENIED:
            allowed[name] = frozenset()
        elif code not in _ABSENT:
            operations = reply.result().authorized_operations
            spelled = (operation.name.title().replace("_", "") for operation in operations or ())
            allowed[name] = frozenset(spelled) or None
    return allowed


def _error_code(reply: Future[Any]) -> int | None:
    error = reply.exception()
    return error.args[0].code() if isinstance(error, KafkaException) else None


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        cause = redact(error.args[0].str()).rstrip(".")
        raise UnreachableError(f"Kafka would not {what}: {cause}.") from None

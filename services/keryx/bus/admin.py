"""Creating the topics that are missing."""

import asyncio

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from keryx.bus.producer import Bus
from keryx.bus.topics import Topics
from keryx.contracts.errors import UnreachableError, UsageError
from keryx.settings import Settings

_KAFKA_DEFAULT_BYTES = 1_048_588
_ENVELOPE_BYTES = 65_536  # a message's key and headers count towards a topic's limit


def largest_messages(settings: Settings) -> dict[str, int]:
    """In bytes, for each topic that carries more than ids."""
    topics = Topics(settings)
    published = (topics.results, topics.events, topics.dlq)
    return {topics.jobs: settings.max_job_bytes} | dict.fromkeys(
        published, settings.max_publish_bytes
    )


def topic_options(settings: Settings, topic: str) -> dict[str, str]:
    largest = largest_messages(settings).get(topic)
    if largest is None:  # step events are hints; Postgres has the rest
        return {"retention.ms": str(6 * 3600 * 1000)}
    # Jobs get room to spare, so that one that is too large gets an answer from keryx.
    room = 8 * largest if topic == Topics(settings).jobs else largest + _ENVELOPE_BYTES
    return {"max.message.bytes": str(max(room, _KAFKA_DEFAULT_BYTES))}


async def ensure_topics(bus: Bus, wanted: list[str]) -> list[str]:
    """Returns the topics that it created. Needs no right to create if all are there."""
    try:
        return await asyncio.to_thread(_ensure, bus, wanted)
    except KafkaException as error:
        raise UnreachableError(
            f"Cannot use Kafka at {bus.settings.kafka}: {error.args[0].str()}."
        ) from None


def _ensure(bus: Bus, wanted: list[str]) -> list[str]:
    seconds = bus.settings.connect_seconds
    existing = bus.describe(None, seconds).topics
    missing = [topic for topic in wanted if topic not in existing]
    if bus.is_embedded:
        for topic in missing:
            bus.describe(topic, seconds)
    elif missing:
        admin = bus.new_client(AdminClient, {})
        topics = [
            NewTopic(name, bus.settings.partitions, config=topic_options(bus.settings, name))
            for name in missing
        ]
        for name, creation in admin.create_topics(topics, request_timeout=6 * seconds).items():
            try:
                creation.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise UsageError(
                        f"Topic {name} is missing or hidden, and cannot be created: "
                        f"{error.args[0].str().rstrip('.')}. `keryx migrate --print` lists what "
                        "an administrator must provide."
                    ) from None
                missing.remove(name)  # another process was quicker
    return missing

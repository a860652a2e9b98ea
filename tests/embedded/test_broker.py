from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer

from keryx.contracts.errors import UsageError
from keryx.embedded.broker import Broker
from tests.embedded.support import wait_until


def test_a_topic_appears_on_first_use_and_reaches_a_group():
    with Broker() as broker:
        producer = Producer({"bootstrap.servers": broker.bootstrap})
        producer.produce("new", b"hello")
        assert producer.flush(10) == 0
        del producer
        group = {"group.id": "g", "group.protocol": "consumer", "auto.offset.reset": "earliest"}
        with closing(Consumer({"bootstrap.servers": broker.bootstrap, **group})) as consumer:
            consumer.subscribe(["new"])
            assert wait_until(lambda: consumer.poll(0.1)).value() == b"hello"


def test_named_topics_get_the_partitions_that_were_asked_for():
    with Broker(7, topics=["wide"]) as broker:
        topics = Producer({"bootstrap.servers": broker.bootstrap}).list_topics(timeout=10).topics
    assert len(topics["wide"].partitions) == 7


def test_partitions_that_would_apply_to_nothing_are_refused():
    with pytest.raises(UsageError, match="7 partitions"):
        Broker(7)

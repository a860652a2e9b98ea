"""Noticing that a topic was deleted and made anew.

librdkafka keeps the old topic's leader epoch and takes the new one's for out of date, so it never
fetches from it, and may never find its leader. Only a new client helps.
"""

import time
from concurrent.futures import Future
from typing import Any

from confluent_kafka import TopicCollection

_CHECK_SECONDS = 3


class TopicIdentities:
    def __init__(self, admin: Any) -> None:
        self._admin = admin
        self._ids: dict[str, str] = {}
        self._answers: dict[str, Future[Any]] = {}
        self._asked_about: set[str] = set()
        self._asked_at = 0.0

    def replaced_among(self, topics: set[str]) -> set[str]:
        """Never blocks: each call takes the last answers, if they are in, and may ask again."""
        if not all(answer.done() for answer in self._answers.values()):
            return set()
        ids = {t: str(a.result().topic_id) for t, a in self._answers.items() if not a.exception()}
        replaced = {topic for topic, id in ids.items() if self._ids.get(topic, id) != id}
        self._ids |= ids
        self._answers = {}
        is_due = time.monotonic() - self._asked_at > _CHECK_SECONDS
        if topics and (is_due or topics != self._asked_about):
            self._asked_at, self._asked_about = time.monotonic(), topics
            self._admin.poll(0)
            asked = TopicCollection(list(topics))
            self._answers = self._admin.describe_topics(asked, request_timeout=_CHECK_SECONDS)
        return replaced

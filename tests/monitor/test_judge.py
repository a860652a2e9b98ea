"""The rules, with the time given."""

import json
import random

import pytest

from keryx.monitor.judge import Judge
from keryx.monitor.settings import MonitorSettings
from keryx.monitor.signals import MOST_IN_A_BATCH, Batch, MalformedError, signal_in
from tests.monitor.support import calls, event, findings, reply

NOON = 1_800_000_000
WINDOW, HISTORY = 300, 3600
KAFKAS_LIMIT = 1_048_576


class Fleet:
    """A judge and its stored rows."""

    def __init__(self, **settings):
        self.settings, self.now, self.rows, self.raised = MonitorSettings(**settings), NOON, {}, {}
        self.restart()

    def restart(self):
        self.judge = Judge(self.settings, "keryx", self.rows, self.now)

    def sends(self, events, stored=None):
        read = (signal_in(json.dumps(one).encode(), "place", self.now, self.now) for one in events)
        self.judge.take(filter(None, read), self.now)
        self._store(stored)
        return self

    def waits(self, seconds):
        self.now += seconds
        self.judge.review(self.now)
        self._store(None)

    def _store(self, most):
        for incident in self.judge.incidents:
            incident.is_published = True
            self.raised[incident.alert.event_id] = incident.alert
        self.rows |= dict(list(self.judge.changes().items())[:most])
        self.rows = {key: row for key, row in self.rows.items() if row}

    @property
    def alerts(self):
        return list(self.raised.values())

    @property
    def said(self):
        return [alert.message for alert in self.alerts]


def test_a_tool_that_fails_once_in_each_job_is_found_though_most_of_its_calls_succeed():
    fleet = Fleet()
    for job in range(50):
        fleet.sends(calls("search", [job], at=NOON) + calls("search", [job] * 9, "success", NOON))

    assert fleet.said == ["Tool 'search' failed in 10 of the 10 jobs that called it within 300 s."]


@pytest.mark.parametrize(
    "events",
    [
        pytest.param(calls("search", [1] * 500, at=NOON), id="one job's storm"),
        pytest.param(calls("search", range(9), at=NOON) * 3, id="too few, and repeated"),
        pytest.param([c for n in range(50) for c in calls(f"t{n}", [n], at=NOON)], id="many tools"),
        pytest.param(calls("refund", range(50), "skipped", NOON), id="rejected by people"),
        pytest.param(
            [call | {"replayed": True} for call in calls("search", range(50), at=NOON)],
            id="read from a record",
        ),
        pytest.param(
            calls("search", range(100), "success", NOON) + calls("search", range(24), at=NOON),
            id="a small share",
        ),
        pytest.param(
            [c for n in range(50) for c in calls("search", [n], at=NOON - 40 * n)],
            id="spread out, though they arrive together",
        ),
        pytest.param(calls("search", range(50), at=NOON - HISTORY - 1), id="too long ago"),
        pytest.param([event(f"j{n}", "error", NOON) for n in range(50)], id="no findings"),
    ],
)
def test_what_is_no_incident_raises_nothing(events):
    assert Fleet().sends(events).alerts == []


def test_late_events_count_in_the_window_that_they_belong_to():
    fleet = Fleet().sends(calls("search", range(5), at=NOON - 1000))
    fleet.sends(calls("search", range(100), "success", NOON))

    [alert] = fleet.sends(calls("search", range(5, 10), at=NOON - 1200)).alerts

    assert alert.window_start.timestamp() <= NOON - 1200
    assert NOON - 1000 < alert.window_end.timestamp() < NOON


def test_models_and_detectors_have_incidents_of_their_own():
    failing = [reply(f"j{n}", NOON, "big", "failed") for n in range(10)]
    healthy = [reply(f"j{n}", NOON, "small") for n in range(99)]
    found = findings("Storm", range(10), at=NOON) + findings("Cycle", range(10), "critical", NOON)

    alerts = Fleet().sends(failing + healthy + found).alerts

    assert [(alert.rule, alert.subject, alert.severity) for alert in alerts] == [
        ("model_failing", "big", "critical"),
        ("guard_findings", "Storm", "warn"),
        ("guard_findings", "Cycle", "critical"),
    ]


def test_warnings_that_a_failing_tool_explains_are_no_second_incident():
    fleet = Fleet()
    for job in range(50):
        fleet.sends(findings("Silent", [job], at=NOON) + calls("search", [job], at=NOON))
    assert [alert.subject for alert in fleet.alerts] == ["search"]

    fleet.sends(findings("Silent", range(50, 60), at=NOON))
    fleet.sends(findings("Cycle", range(10), "critical", NOON))

    assert [(alert.subject, alert.jobs) for alert in fleet.alerts[1:]] == [
        ("Silent", 10),
        ("Cycle", 10),
    ]


def test_an_incident_has_one_alert_however_long_it_lasts_and_the_next_has_its_own():
    fleet = Fleet()
    for minute in range(120):
        fleet.sends(calls("search", range(10 * minute, 10 * minute + 10), at=fleet.now))
        fleet.waits(60)
        if minute % 7 == 0:
            fleet.restart()
    fleet.waits(WINDOW + 1)
    assert [incident.ended for incident in fleet.judge.incidents] == [fleet.now]
    fleet.sends(calls("search", range(5000, 5050), at=fleet.now - 2 * WINDOW))  # stragglers
    assert len(fleet.alerts) == 1

    assert len(fleet.sends(calls("search", range(10), at=fleet.now)).alerts) == 2


def test_an_incident_does_not_end_because_no_monitor_was_looking():
    fleet = Fleet().sends(calls("search", range(10), at=NOON))
    fleet.now += 1000
    fleet.restart()
    fleet.waits(1)

    assert len(fleet.sends(calls("search", range(10, 20), at=fleet.now)).alerts) == 1


@pytest.mark.parametrize("seed", range(10))
def test_order_repeats_and_crashes_in_mid_write_change_nothing(seed):
    chance = random.Random(seed)
    events = [c for n in range(10) for c in calls("search", [n], at=NOON - 25 * n)]
    events += [reply(f"j{n}", NOON - 10 * n, tokens=49_999) for n in range(20)]
    events += chance.choices(events, k=30)
    chance.shuffle(events)
    fleet = Fleet()
    for start in range(0, len(events), 4):
        fleet.sends(events[start : start + 4], stored=chance.randrange(4))
        fleet.restart()
        fleet.sends(events[start : start + 4])

    assert [incident.alert.rule for incident in fleet.judge.incidents] == ["tool_failing"]
    assert sum(json.loads(row).get("tokens", 0) for row in fleet.rows.values()) == 20 * 49_999


def steady_hour(**each_minute):
    """55 of them are before the last window, over 3,250 s."""
    return [reply(f"j{n}", NOON - 60 * n - 5, **each_minute) for n in range(59, -1, -1)]


def test_steady_spend_is_no_surge_however_high_even_when_a_backlog_arrives_at_once():
    fleet = Fleet()
    for one in steady_hour(tokens=5_000_000, usd=40):
        fleet.sends([one])

    assert fleet.alerts == []


@pytest.mark.parametrize(
    ("burst", "said"),
    [
        ({"tokens": 2_500_000}, "3,500,000 tokens, where 1,015,385 is usual"),
        ({"usd": 12.5}, "$15.00, where $2.54 is usual"),
        ({"tokens": 1_500_000, "usd": 7}, None),
        ({"tokens": 2_500_000, "cache": "hit"}, None),
    ],
)
def test_a_surge_is_large_and_several_times_the_usual_over_all_models(burst, said):
    fleet = Fleet().sends(steady_hour(tokens=200_000, usd=0.5))

    fleet.sends([reply("greedy", NOON - 1, "another", **burst)] * 2)

    assert fleet.said == ([f"Within 300 s, model calls spent {said}."] if said else [])


def test_nothing_is_kept_beyond_the_history():
    fleet = Fleet().sends(calls("search", range(50), at=NOON) + steady_hour(tokens=9))
    fleet.waits(2 * WINDOW)
    assert fleet.rows
    fleet.waits(HISTORY + 1)

    assert (fleet.rows, fleet.judge.incidents) == ({}, [])


def test_a_row_that_cannot_be_read_is_dropped_and_the_rest_are_kept():
    fleet = Fleet().sends(calls("search", range(9), at=NOON))
    fleet.rows["junk"] = b"{"
    fleet.restart()

    assert len(fleet.sends(calls("search", [9], at=NOON)).alerts) == 1
    assert "junk" not in fleet.rows


def test_the_longest_batch_fits_in_a_kafka_message():
    text = "\x00" * 20_000
    [call] = calls(text, [text], at=NOON)
    signal = signal_in(json.dumps(call | {"error_message": text}).encode(), "", NOON, NOON)

    assert len(Batch.encode([signal] * MOST_IN_A_BATCH)) < KAFKAS_LIMIT


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (None, "Invalid JSON"),
        (b"\x00\x00\x00\x00\x07{}", "Invalid JSON"),
        (b'{"a":' + b"[" * 100_000, "Invalid JSON"),
        (b"7", "object"),
        ({"session_id": None}, "session_id"),
        ({"timestamp": "noon"}, "timestamp"),
        ({"timestamp": "9999-12-31T23:59:59Z"}, "in the future"),
        ({"usd": float("nan")}, "usd"),
        ({"usd": -1}, "usd"),
        ({"prompt_tokens": 10**400}, "prompt_tokens"),
        ({"finding": "yes"}, "finding"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_event_is_refused_with_its_cause(value, complaint):
    value = json.dumps(reply("j", NOON) | value).encode() if isinstance(value, dict) else value
    with pytest.raises(MalformedError, match=complaint):
        signal_in(value, "place", NOON, NOON)


def test_an_event_needs_only_what_traceguards_format_needs():
    bare = b'{"session_id": "j", "type": "tool_result", "tool_name": "a", "status": "failed"}'
    one, other = (signal_in(bare, place, NOON - 7, NOON) for place in ("@1", "@2"))

    assert (one.at, one.trouble) == (NOON - 7, "critical")
    assert one.id != other.id
    assert signal_in(b'{"session_id": "j", "type": "of_a_newer_release"}', "", NOON, NOON) is None

"""The store alone, for the orders of events that processes are too slow or too lucky to hit."""

import asyncio
from dataclasses import replace

import pytest

from keryx import tracing
from keryx.contracts.messages import Cancel, Job, Retry
from keryx.contracts.views import Offer
from keryx.settings import Settings
from keryx.store import jobs, upkeep
from keryx.store.database import Database, NoLeaseError, StatementError
from keryx.store.lease import Lease
from keryx.store.schema import migrate
from keryx.store.steps import Committed, Report, StepStore

NEXT = [("a", None, "executor")]


def new_job(id):
    job = Job(id=id, graph="g")
    return jobs.NewJob.of(job, job.model_dump_json(), tracing.new_trace(None), Settings())


@pytest.fixture
async def database(cluster):
    connected = Database(
        Settings(database_url=cluster.servers.database_url, namespace=cluster.namespace)
    )
    await migrate(connected)
    yield connected
    await connected.close()


@pytest.fixture
async def store(database):
    """Three jobs, whose starts are ready."""
    offer = Offer(target="graph:g", entry_role="executor", roles=["executor"], max_active=None)
    lease = Lease(database, "w", ["executor"], [offer], 60)
    await lease.start()
    await jobs.accept(database, [new_job(id) for id in "xyz"])
    await upkeep.admit(database, 10)
    yield StepStore(database, "w")
    await lease.stop()


def done(job, seq, token, **fields):
    return Report(job, seq, token, "done", counted=True, writes=b"w", **fields)


async def test_a_repeated_claim_gives_its_first_result_and_a_rivals_gives_nothing(store):
    first = await store.claim([("x", 0), ("x", 0), ("x", 9), ("nobody", 0)], token=1)
    assert [claim[:3] for claim in first] == [("x", 0, 1)]
    assert await store.claim([("x", 0)], token=1) == first
    assert await store.claim([("x", 0)], token=2) == []


async def test_a_worker_without_a_lease_cannot_claim(store, database):
    with pytest.raises(NoLeaseError):
        await StepStore(database, "stranger").claim([("x", 0)], token=1)


async def test_a_repeated_commit_changes_nothing(cluster, store):
    await store.claim([("x", 0)], token=1)
    report = done(
        "x", 0, 1, successors=NEXT, input_tokens=5, events="{}", new_jobs=[new_job("kid")]
    )

    assert [await store.commit(report) for _ in range(2)] == [Committed(False)] * 2

    assert cluster.sql("SELECT steps, input_tokens FROM jobs WHERE id = 'x'") == [(1, 5)]
    assert cluster.sql("SELECT count(*) FROM events") == [(1,)]
    assert cluster.sql("SELECT id FROM jobs WHERE parent_id = 'x'") == [("kid",)]


async def test_the_fence_keeps_out_an_earlier_attempt(cluster, store):
    [stale] = await store.claim([("x", 0)], token=1)
    await store.commit(Report("x", 0, 1, "release"))
    await store.claim([("x", 0)], token=2)

    assert not await store.mark_effect(stale, "pay", "{}")
    assert await store.read_logs([([stale], None)]) == [None]
    assert await store.commit(done("x", 0, 1, output=['"stale"'])) is None
    assert await store.commit(done("x", 0, 2, output=['"fresh"']))
    assert cluster.sql("SELECT output FROM jobs WHERE id = 'x'") == [("fresh",)]


async def test_siblings_in_one_batch_make_one_join(cluster, store):
    await store.claim([("x", 0)], token=1)
    await store.commit(done("x", 0, 1, successors=NEXT * 3))
    await store.claim([("x", 1), ("x", 2), ("x", 3)], token=2)

    replies = await asyncio.gather(*(store.commit(done("x", seq, 2)) for seq in (3, 1, 2)))

    assert sum(reply.joined for reply in replies) == 1
    assert cluster.sql("SELECT seq, base FROM steps WHERE node = '__join__'") == [(4, 3)]


async def test_one_bad_row_does_not_fail_its_batch_mates(store):
    await store.claim([(job, 0) for job in "xyz"], token=1)
    reports = [done(job, 0, 1, output=["1"]) for job in "xyz"]
    reports[1] = replace(reports[1], output=["not json"])

    x, y, z = await asyncio.gather(*map(store.commit, reports), return_exceptions=True)

    assert x == z == Committed(False)
    assert isinstance(y, StatementError)


async def test_a_redelivered_retry_does_not_retry_a_second_failure(store, database):
    async def fail(token):
        await upkeep.fire_timers(database)
        assert await store.claim([("x", 0)], token)
        await store.commit(Report("x", 0, token, "fail", error='{"code": "c", "message": "m"}'))

    retry = Retry(type="retry", id="x")
    await fail(1)
    assert await jobs.decide(database, retry, "offset 7") == "applied"
    await fail(2)
    assert await jobs.decide(database, retry, "offset 7") == "repeat"


async def test_a_redelivered_second_cancel_does_not_undo_a_retry(cluster, store, database):
    cancel, retry = Cancel(type="cancel", id="x"), Retry(type="retry", id="x")
    for offset, decision in [*enumerate([cancel, cancel, retry])] * 2:
        await jobs.decide(database, decision, f"offset {offset}")
    assert cluster.sql("SELECT status FROM jobs WHERE id = 'x'") == [("running",)]


async def test_a_statement_that_always_times_out_is_an_error_and_no_outage(database):
    database.patient = True
    with pytest.raises(StatementError, match="timeout"):
        await database.run(b"SET LOCAL statement_timeout = 1; SELECT pg_sleep(5)", None)


async def test_large_results_are_read_a_few_at_a_time(store, database):
    await store.claim([(job, 0) for job in "xyz"], token=1)
    for job in "xyz":
        await store.commit(done(job, 0, 1, output=['"', "x" * 5_000_000, '"']))
    assert len(await upkeep.claim_outbox(database, "result", seconds=60, most=100)) == 2


async def test_no_low_job_is_admitted_while_a_normal_one_is_queued(cluster, store, database):
    normal = [new_job(f"n{n}") for n in range(upkeep.BATCH + 1)]
    await jobs.accept(database, [replace(new_job("low"), priority=2), *normal])
    assert "low" not in [start.job_id for start in await upkeep.admit(database, 10_000)]

import asyncio
import time

import pytest
from confluent_kafka.admin import AdminClient

from infra.testservers import servers as start_servers
from keryx.bus.producer import Bus, Record
from keryx.embedded.broker import Broker
from keryx.settings import Settings
from tests.support.cluster import PATIENCE, eventually
from tests.support.script import objective, steps


@pytest.fixture(scope="module")
def servers(server_kind, tmp_path_factory):
    """This file's own. The shared ones have other tests' workers on them, which would all suffer
    each outage, and a broker that has just restarted is slow to find every group again."""
    with start_servers(server_kind, tmp_path_factory.mktemp("outages")) as running:
        yield running


def lines_with(worker, text):
    return [line for line in worker.log.splitlines() if text in line]


async def test_when_postgres_goes_during_a_call_the_write_is_retried_and_the_call_is_not(
    cluster, client
):
    worker = cluster.start()
    job = await client.submit(objective([("pay", {"to": "ada", "gate": "g"})]))
    await cluster.reaches(job, "pay ada")

    cluster.servers.postgres.stop(immediate=True)
    try:
        cluster.open_gate("g")
        await cluster.reaches(job, "paid ada")
        await asyncio.sleep(3)  # longer than the lease
    finally:
        cluster.servers.postgres.start()

    assert (await client.wait(job)).output == "paid ada"
    assert len(cluster.ledger(job, "pay ada")) == 1
    assert len(cluster.model.requests) == 4
    assert len(lines_with(worker, "is unreachable")) == 1
    assert len(lines_with(worker, "is back after")) == 1


async def test_every_job_ends_when_postgres_restarts_during_a_rescue(cluster, client):
    _, doomed = cluster.start_each("keeper", "executor", concurrency=250)
    jobs = await client.submit_many([steps({"name": "a", "gate": "g"}, "b")] * 250)
    for job in jobs:
        await cluster.reaches(job, "a")

    doomed.kill()
    cluster.open_gate("g")
    cluster.launch("executor")
    await eventually(lambda: cluster.sql("SELECT FROM steps WHERE crashes > 0"), "a rescue")
    cluster.workers[-1].wait_until_ready()
    cluster.servers.postgres.restart(immediate=True)

    results = await asyncio.gather(*map(client.wait, jobs))
    assert [result.output["done"] for result in results] == [["a", "b"]] * 250


async def test_suspending_every_process_fails_no_step(cluster, client):
    workers = cluster.start_each("keeper", "planner,executor,evaluator", "tool", step_timeout=4)
    job = await client.submit(objective([("pay", {"to": "ada", "gate": "g"})]))
    await cluster.reaches(job, "pay ada")

    for worker in workers:
        worker.pause()
    time.sleep(5)
    for worker in workers:  # the keeper wakes first, to heartbeats that are all stale
        worker.resume()
        time.sleep(0.3)
    cluster.open_gate("g")

    result = await client.wait(job)
    assert (result.output, result.sequence) == ("paid ada", 1)
    assert [event async for event in client.events(job) if event.type == "error"] == []


async def test_a_job_ends_though_its_step_event_is_never_sent(cluster, client):
    cluster.start("keeper", topic_prefix=f"{cluster.namespace}-elsewhere")
    cluster.start("executor")
    cluster.produce({"id": "j", **steps("a")}, topic=f"{cluster.namespace}-elsewhere.jobs")

    assert (await client.wait("j")).output["done"] == ["a"]
    counted = "SELECT FROM workers WHERE claims_from_postgres > 0"
    await eventually(lambda: cluster.sql(counted), "the claim being counted")


async def test_duplicated_and_unreadable_step_events_change_nothing(cluster, client):
    cluster.start()
    job = await client.submit(**steps("a", {"name": "b", "gate": "duplicates"}, "c"))
    await cluster.reaches(job, "b")

    again = [{"job_id": job, "step": step} for step in range(5)] * 3
    junk = [b"junk", None, {"job_id": "a\u0000b", "step": 1}, {"job_id": job, "step": 2**40}]
    cluster.produce(*again, *junk, topic="steps.executor", key=job)
    cluster.open_gate("duplicates")

    assert (await client.wait(job)).output["done"] == ["a", "b", "c"]
    assert [len(cluster.ledger(job, name)) for name in "abc"] == [1, 1, 1]


@pytest.fixture
def apache(server_kind):
    if server_kind != "apache":
        pytest.skip("the embedded broker can neither restart in place nor delete a topic")


@pytest.mark.usefixtures("apache")
async def test_a_job_ends_while_the_broker_is_down_and_is_published_after(cluster, client):
    worker = cluster.start()
    job = await client.submit(**steps({"name": "a", "gate": "g"}, "b"))
    await cluster.reaches(job, "a")

    cluster.servers.broker.stop()
    try:
        cluster.open_gate("g")
        assert (await client.wait(job)).output["done"] == ["a", "b"]
        await eventually(lambda: lines_with(worker, "is unreachable"))
    finally:
        cluster.servers.broker.start()

    assert (await cluster.topic("results").first(job))["status"] == "completed"
    assert len(lines_with(worker, "is unreachable")) == 1
    assert len(lines_with(worker, "is back after")) == 1


@pytest.mark.usefixtures("apache")
async def test_an_accepted_job_ends_though_every_topic_is_wiped(cluster, client):
    cluster.start()
    cluster.servers.broker.restart()  # raises the leader epochs, which clients remember
    job = await client.submit(**steps({"name": "a", "gate": "g"}, "b"))
    await cluster.reaches(job, "a")

    admin = AdminClient({"bootstrap.servers": cluster.servers.kafka})

    def ours():
        return [t for t in admin.list_topics(timeout=30).topics if t.startswith(cluster.namespace)]

    wiped = ours()
    for deletion in admin.delete_topics(wiped).values():
        deletion.result()
    cluster.open_gate("g")

    assert (await client.wait(job)).output["done"] == ["a", "b"]
    await eventually(lambda: "Created the missing topics" in cluster.workers[0].log)
    await eventually(lambda: set(ours()) == set(wiped))
    cluster.produce(*({"id": f"later-{n}", **steps("c")} for n in range(5)), key=job)
    for n in range(5):
        assert (await cluster.topic("results").first(f"later-{n}"))["status"] == "completed"


async def test_closing_the_bus_ends_a_publishing_that_the_broker_never_answered():
    with Broker() as broker:
        bus = Bus(Settings(kafka=broker.bootstrap), durable=True)
        await bus.connect()
    publishing = asyncio.create_task(bus.publish([Record("results", "a", b"{}")]))
    await asyncio.sleep(0)
    await bus.close()

    [failure] = await asyncio.wait_for(publishing, PATIENCE)
    assert "Purged" in failure.reason

"""What a release has stored must open in every later one."""

import hashlib
from pathlib import Path

from keryx.store.schema import latest_version
from keryx.store.statements import read_folder

# Add a line for each new migration. Never change one: databases have already run it.
MIGRATIONS = {
    "0001_tables": "767c886e76e65ecb",
    "0002_ledger_and_guard": "6774ca7d097c8446",
    "0003_gateway": "79124cb1ecec008d",
    "0004_schedules": "74ff5f2461204bd8",
    "0005_memory": "97892d2045fb927f",
    "0006_exchanges": "653bff4a8a2bbb72",
    "0007_scores": "ff1e278b797e51ea",
    "0008_reruns": "495206d4fc2ff62b",
    "0009_job_search": "238e1b49e7080377",
    "0010_adapters": "1a509630feea745a",
}
# The routines as of the latest migration. Only a migration makes databases take new ones.
ROUTINES = (10, "a8d734123c00ea8f")


def digest(*texts):
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def test_a_released_migration_never_changes():
    present = {n: digest(sql) for n, sql in read_folder("migrations", "keryx").items()}
    assert present == MIGRATIONS


def test_the_routines_change_only_with_a_new_migration():
    assert (latest_version(), digest(*read_folder("routines", "keryx").values())) == ROUTINES


async def test_jobs_that_schema_1_stored_open_whole_and_go_on(cluster):
    cluster.sql(f"CREATE SCHEMA {cluster.namespace}")
    cluster.sql("CREATE TABLE migrations (version int PRIMARY KEY, applied_at timestamptz)")
    cluster.sql(read_folder("migrations", cluster.namespace)["0001_tables"])
    cluster.sql(Path(__file__).with_name("schema_1.sql").read_text())
    cluster.start()

    async with cluster.client() as client:
        answered = await client.result("answered")
        assert (answered.output, answered.usage.steps, answered.usage.usd) == ("found a", 5, 0)
        assert len([event async for event in client.events("answered")]) == 20
        assert (await client.result("spent")).error.code == "budget_exceeded"

        await client.approve("approval")
        await client.resume("question", "yes")
        assert (await client.wait("approval")).output == "found a | paid ada"
        assert (await client.wait("question")).output["done"] == ["a", ["yes"]]
        await client.run("And now?", thread="t")
    assert any("And now?" in r.text and "found a" in r.text for r in cluster.model.requests)

"""What the tests of locked-down servers share."""

import secrets
from contextlib import contextmanager

from psycopg.conninfo import conninfo_to_dict

from infra.testservers.pgbouncer import PgBouncer
from tests.support.cluster import eventually
from tests.support.script import objective, steps


def administrator_variables(cluster):
    """How psql logs in as the owner of the schema."""
    login = conninfo_to_dict(cluster.servers.database_url)
    names = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "password": "PGPASSWORD"}
    return {name: login[key] for key, name in names.items()} | {"PGDATABASE": login["dbname"]}


@contextmanager
def pooled_role(cluster):
    """Makes a role with no rights, named as the namespace. Yields its URL through pgbouncer."""
    role, password = cluster.namespace, secrets.token_hex(12)
    cluster.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    folder, port = cluster.folder / "pgbouncer", cluster.servers.postgres.port
    with PgBouncer(folder, port, {role: password}) as pooler:
        yield f"postgresql://{role}:{password}@127.0.0.1:{pooler.port}/postgres"


async def carry_a_job_of_each_kind(cluster, client):
    """An agent's job, a wait with its answer, a rescue after kill -9, and a delete."""
    agent = await client.run(objective([("lookup", {"name": "a"}), ("pay", {"to": "b"})]))
    assert (agent.status, agent.output) == ("completed", "found a | paid b")

    asking = await client.run(**steps({"name": "a", "ask": ["Sure?"]}))
    assert asking.waiting[0].value == "Sure?"
    await client.resume(asking.id, "yes")
    assert (await client.wait(asking.id)).output["done"] == [["yes"]]

    id = await client.submit(**steps({"name": "slow", "gate": "go"}, "after"))
    first = await cluster.reaches(id, "slow")
    cluster.worker_with(first["pid"]).kill()
    second = await cluster.reaches(id, "slow", times=2)
    cluster.open_gate("go")
    assert second["pid"] != first["pid"]
    assert (await client.wait(id)).output["done"] == ["slow", "after"]

    await eventually(lambda: not cluster.sql("SELECT 1 FROM outbox"), "an empty outbox")
    await client.delete(agent.id)
    assert {job.id for job in await client.jobs()} == {asking.id, id}
    return [agent.id, asking.id, id]


def only_line_of(process):
    assert process.status in (1, 2)
    [line] = process.output.splitlines()
    return line

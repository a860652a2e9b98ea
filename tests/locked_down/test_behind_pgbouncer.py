"""Postgres behind pgbouncer in transaction mode, as a role that has only the printed grants."""

import os
import subprocess

import psycopg
import pytest

from keryx import Client
from tests.doctor.support import POSTGRES_PROGRAMS, keryx, problems_of
from tests.locked_down.support import (
    administrator_variables,
    carry_a_job_of_each_kind,
    only_line_of,
    pooled_role,
)
from tests.support.programs import require


@pytest.fixture
def url(cluster):
    require("pgbouncer")
    with pooled_role(cluster) as pooled:
        cluster.env["KERYX_DATABASE_URL"] = pooled
        yield pooled


def run_the_printed_sql(cluster):
    printed = keryx(cluster, "migrate", "--print", "--sql")
    subprocess.run(
        [POSTGRES_PROGRAMS / "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1"],
        input=printed.output,
        text=True,
        env=os.environ | administrator_variables(cluster),
        check=True,
    )


async def test_two_workers_carry_jobs_with_no_right_to_change_the_schema(cluster, url):
    run_the_printed_sql(cluster)
    with psycopg.connect(url) as pooled, pytest.raises(psycopg.errors.InsufficientPrivilege):
        pooled.execute(f"CREATE TABLE {cluster.namespace}.mine ()")
    cluster.start_each("all", "all")

    kafka = cluster.servers.kafka
    async with Client(kafka=kafka, database_url=url, namespace=cluster.namespace) as client:
        ids = await carry_a_job_of_each_kind(cluster, client)

    for id in ids:
        await cluster.topic("results").first(id, status="completed")
    assert not [worker.log for worker in cluster.workers if "ERROR" in worker.log]


async def test_grants_cover_later_tables_and_doctor_names_each_that_is_missing(cluster, url):
    role = cluster.namespace
    run_the_printed_sql(cluster)
    cluster.sql("CREATE TABLE of_a_later_version ()")
    assert "privileges" not in await problems_of(cluster)

    cluster.sql(f"REVOKE DELETE ON outbox FROM {role}")
    cluster.sql(f"REVOKE EXECUTE ON FUNCTION claim_steps FROM {role}, PUBLIC")
    said = (await problems_of(cluster))["privileges"]
    assert f"Role {role} lacks EXECUTE on function claim_steps; DELETE on table outbox." in said

    cluster.sql(f"REVOKE USAGE ON SCHEMA {role} FROM {role}")
    assert f"USAGE on schema {role}" in (await problems_of(cluster))["privileges"]

    run_the_printed_sql(cluster)
    assert "privileges" not in await problems_of(cluster)


def test_a_worker_without_its_schema_says_so_in_one_line(cluster, url):
    line = only_line_of(keryx(cluster, "worker", "--role", "keeper", app=""))

    assert f"Schema {cluster.namespace} is not ready" in line
    assert "keryx migrate --print" in line


async def test_a_wrong_password_is_named_and_not_shown(cluster, url):
    wrong = psycopg.conninfo.make_conninfo(url, password="not-the-password")

    said = (await problems_of(cluster, database_url=wrong))["postgres"]
    line = only_line_of(keryx(cluster, "worker", "--role", "keeper", app="", database_url=wrong))

    assert "authentication failed" in said
    assert "authentication failed" in line
    assert "not-the-password" not in said + line

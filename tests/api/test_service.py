"""Who may call, what an outage looks like, and how the server starts and stops."""

import json
import socket

import pytest
from psycopg.conninfo import make_conninfo

from keryx.api.settings import ApiSettings
from keryx.cli import dev_console
from keryx.doctor.api import check_api
from keryx.settings import Settings
from tests.api.support import TOKEN, dead_address, frames, refusal, serve
from tests.cli.commands import only_line
from tests.embedded.support import wait_until
from tests.support.cluster import PATIENCE, ROOT


def test_it_does_not_start_beyond_loopback_without_a_token_or_with_a_weak_one(cluster):
    assert "Set KERYX_API_TOKEN" in only_line(cluster.keryx("serve", "--host", "0.0.0.0"), 2)
    line = only_line(cluster.keryx("serve", api_token="hunter2"), 2)
    assert line == "KERYX_API_TOKEN: give 16 or more ASCII characters and no space."


def test_a_second_dev_takes_another_port_and_notices_only_its_own_visitor(monkeypatch):
    monkeypatch.setattr(dev_console, "USUAL_PORT", 0)
    with dev_console.open_console_port() as first:
        monkeypatch.setattr(dev_console, "USUAL_PORT", first.getsockname()[1])
        with (
            dev_console.open_console_port() as second,
            socket.create_connection(second.getsockname()),
        ):
            wait_until(lambda: dev_console.has_a_visitor(second))
            assert not dev_console.has_a_visitor(first)


def test_a_token_opens_the_data_under_the_names_that_are_listed(cluster, monkeypatch):
    api = serve(cluster, api_token=f"{TOKEN}\n", api_hosts="keryx.test")
    for wrong in ("", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode()):
        reply = api.http.get("jobs", params={"token": TOKEN}, headers={"Authorization": wrong})
        assert refusal(reply) == (401, "unauthorized")
    assert api.http.get("jobs", headers={"Host": "Keryx.test:443"}).is_success
    assert refusal(api.http.get("jobs", headers={"Host": "other.test"})) == (403, "foreign_host")
    for path in ("/", "/console/main.js", "/healthz", "/readyz", "/metrics", "/v1/openapi.json"):
        reply = api.http.get(api.url + path, headers={"Authorization": "", "Host": "pod.test"})
        assert reply.is_success
        assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]
    assert TOKEN not in api.process.log

    monkeypatch.setenv("KERYX_API_URL", api.url)
    assert [finding.status for finding in check_api(Settings())] == ["ok"]
    with dead_address() as address:
        monkeypatch.setenv("KERYX_API_URL", f"http://{address}")
        assert "Start `keryx serve`" in check_api(Settings())[0].message


def test_with_no_token_other_sites_are_kept_out_and_a_stop_ends_streams(cluster):
    api = serve(cluster)
    assert "it is in use" in only_line(cluster.keryx("serve", "--port", api.port), 2)
    job = {"id": "a", "objective": "Hello"}
    for headers, refused in (
        ({"Origin": "https://other.test"}, (403, "foreign_origin")),
        ({"Origin": "null"}, (403, "foreign_origin")),
        ({"Origin": "http://127.0.0.1:1"}, (403, "foreign_origin")),
        ({"Sec-Fetch-Site": "cross-site"}, (403, "foreign_origin")),
        ({"Sec-Fetch-Site": "same-site"}, (403, "foreign_origin")),
        ({"Host": "other.test", "Sec-Fetch-Site": "same-origin"}, (403, "foreign_host")),
        ({"Host": "localhost.other.test"}, (403, "foreign_host")),
    ):
        assert refusal(api.http.post("jobs", json=job, headers=headers)) == refused
        assert refusal(api.http.get("jobs", headers=headers)) == refused
    for body in (json.dumps(job), ""):
        as_a_form = api.http.post("jobs", content=body, headers={"Content-Type": "text/plain"})
        assert refusal(as_a_form) == (415, "not_json")
    assert "No keeper is running" in api.http.get("jobs/a").text

    assert api.http.post("jobs", json=job, headers={"Origin": api.url}).status_code == 202
    cluster.sql(  # on Apache Kafka it would take a keeper
        "INSERT INTO jobs (id, target, status, metadata, traceparent) "
        "VALUES ('a', 'agent:default', 'queued', '{}', '') ON CONFLICT DO NOTHING"
    )
    with api.http.stream("GET", "jobs/a/events") as reply:
        api.process.terminate()
        assert list(frames(reply.iter_lines())) == []  # no `end`, so that its reader comes back
    api.process.process.join(PATIENCE)
    assert api.process.process.exitcode == 0


@pytest.fixture
def own_database(cluster):
    """One that can be shut without troubling other tests."""
    cluster.sql(f"CREATE DATABASE {cluster.namespace} ENCODING 'UTF8' TEMPLATE template0")
    yield make_conninfo(cluster.servers.database_url, dbname=cluster.namespace)
    cluster.sql(f"DROP DATABASE {cluster.namespace} WITH (FORCE)")


def test_a_server_that_is_away_is_a_503_that_names_it(cluster, own_database):
    name = cluster.namespace
    with dead_address() as kafka:
        api = serve(cluster, kafka=kafka, database_url=own_database, connect_seconds=0.5)
        reply = api.http.post("jobs", json={"objective": "Hello"})
    assert (refusal(reply), "Kafka" in reply.text) == ((503, "unreachable"), True)
    assert api.get("jobs")["jobs"] == []

    cluster.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    cluster.sql(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s", name
    )
    for path in ("jobs", "jobs/a", "jobs/a/events"):
        reply = api.http.get(path)
        assert (refusal(reply), "Postgres" in reply.text) == ((503, "unreachable"), True)
    probes = [api.http.get(f"{api.url}/{probe}").status_code for probe in ("readyz", "healthz")]
    assert probes == [503, 200]
    cluster.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert api.get("jobs")["jobs"] == []

    page = (ROOT / "docs/api.md").read_text()
    named = [f"/v1{path[3:]}`" for path in api.get("openapi.json")["paths"]]
    named += [f"`KERYX_API_{setting.upper()}`" for setting in ApiSettings.model_fields]
    assert [one for one in named if one not in page] == []

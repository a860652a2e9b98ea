import json
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.cli.commands import only_line


@pytest.fixture
def closed_port():
    with socket.socket() as held:  # bound and never listening, so nobody else can take it
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "keryx", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"langgraph", "openai", "psycopg", "confluent_kafka"}


def test_the_version_is_the_package_s(shell):
    assert shell.keryx("--version").stdout == f"keryx {version('keryx')}\n"


def test_reading_in_an_empty_folder_creates_nothing(shell):
    assert only_line(shell.keryx("jobs"), 0) == "There are no jobs."
    assert json.loads(shell.keryx("dlq", "--json").stdout) == []
    assert "There are no jobs" in only_line(shell.keryx("show", "x"), 1)
    assert not list(shell.folder.iterdir())


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["run"], {}, "Give an objective"),
        (["run", "--graph", "g", "--input", "{"], {}, "--input is not JSON"),
        (["run", "hi", "--priority", "urgent"], {}, "priority"),
        (["run", "hi"], {"KERYX_KAFKA": "127.0.0.1:1"}, "KERYX_DATABASE_URL is not"),
        (["jobs"], {"KERYX_CONCURRENCY": "many"}, "KERYX_CONCURRENCY"),
        (["submit", "absent.jsonl"], {}, "Cannot read absent.jsonl"),
    ],
)
def test_wrong_use_is_one_line_and_starts_nothing(shell, arguments, env, cause):
    assert cause in only_line(shell.keryx(*arguments, **env), 2)
    assert not list(shell.folder.iterdir())


def test_a_stale_env_file_is_not_trusted(shell, closed_port):
    (shell.folder / ".keryx").mkdir()
    (shell.folder / ".keryx" / "env").write_text(
        f"KERYX_KAFKA=127.0.0.1:{closed_port}\n"
        f"KERYX_DATABASE_URL=postgresql://127.0.0.1:{closed_port}/keryx\n"
    )
    assert "no `keryx dev` is running" in only_line(shell.keryx("worker", "--role", "all"), 2)
    assert only_line(shell.keryx("jobs"), 0) == "There are no jobs."


def test_an_unreachable_database_is_one_line_without_its_password(shell, closed_port):
    url = f"postgresql://me:hunter2hunter2@127.0.0.1:{closed_port}/keryx"
    line = only_line(shell.keryx("jobs", KERYX_DATABASE_URL=url), 1)
    assert f"Postgres at 127.0.0.1:{closed_port}" in line
    assert "hunter2" not in line


def test_an_unreachable_broker_is_one_line(cluster, closed_port):
    done = cluster.keryx("run", "hi", kafka=f"127.0.0.1:{closed_port}", connect_seconds=0.5)
    assert f"127.0.0.1:{closed_port}" in only_line(done, 1)

import os
import stat

import psycopg
import pytest

from keryx.contracts.errors import KeryxError
from keryx.embedded import postgres as postgres_module
from keryx.embedded.postgres import Postgres


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    # Longer than the path of any unix socket may be.
    with Postgres(tmp_path_factory.mktemp("postgres") / ("deep" * 30)) as server:
        yield server


def query(server, sql):
    with psycopg.connect(server.url) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone() if cursor.description else None


@pytest.mark.parametrize("password", ["", "wrong"])
def test_nobody_gets_in_without_the_password(postgres, password):
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(host="127.0.0.1", port=postgres.port, user="keryx", password=password)
    methods = "select array_agg(distinct auth_method) from pg_hba_file_rules"
    assert query(postgres, methods) == (["scram-sha-256"],)


def test_it_is_durable_and_speaks_unicode(postgres):
    settings = "current_setting('fsync'), current_setting('server_encoding')"
    assert query(postgres, f"select {settings}, lower('É')") == ("on", "UTF8", "é")


@pytest.mark.parametrize("immediate", [False, True])
def test_a_restart_keeps_the_address_and_the_data(postgres, immediate):
    url = postgres.url
    query(postgres, f"create table kept_{immediate} as select 7")
    postgres.restart(immediate)
    assert postgres.url == url
    assert query(postgres, f"table kept_{immediate}") == (7,)


def test_it_recovers_from_kill_9_even_if_its_pid_was_reused(postgres):
    query(postgres, "create table survivor as select 7")
    postgres.process.kill()
    postgres.process.wait()
    pid_file = postgres.data / "postmaster.pid"
    pid_file.write_text("\n".join(["1", *pid_file.read_text().splitlines()[1:]]))
    postgres.start()
    assert query(postgres, "table survivor") == (7,)


def test_a_second_server_leaves_the_folder_to_the_first(postgres, monkeypatch):
    monkeypatch.setattr(postgres_module, "_HANDOVER_SECONDS", 0)
    with pytest.raises(KeryxError, match="Another Postgres is using"):
        Postgres(postgres.folder).start()
    assert (postgres.data / "postmaster.pid").exists()
    assert query(postgres, "select 1") == (1,)


def test_a_half_finished_first_start_is_done_again(tmp_path):
    (tmp_path / "data.partial").mkdir()
    (tmp_path / "data.partial" / "PG_VERSION").write_text("18\n")
    (tmp_path / "password").write_text("old")
    with Postgres(tmp_path) as server:
        assert query(server, "select 1") == (1,)


@pytest.mark.skipif(os.geteuid() == 0 and os.uname().sysname != "Linux", reason="needs Linux")
def test_its_files_are_private_and_closed_parents_stay_closed(tmp_path):
    def permissions():
        return [(each.stat().st_mode, each.stat().st_uid) for each in folder.parents]

    folder = tmp_path / "closed" / "postgres"
    folder.parent.mkdir(mode=0o700)
    before = permissions()
    with Postgres(folder) as server:
        assert query(server, "select 1") == (1,)
        assert permissions() == before
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((folder / "password").stat().st_mode) == 0o600

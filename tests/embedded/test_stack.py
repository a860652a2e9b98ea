import json
import os
import shutil
import signal
import stat
import subprocess
from contextlib import suppress

import psutil
import psycopg
import pytest
from dotenv import dotenv_values

from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded import attach, has_data, is_running
from tests.embedded.support import alive, listening_hosts, running, stack_processes, wait_until


def execute(variables, sql):
    with psycopg.connect(variables["KERYX_DATABASE_URL"]) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone() if cursor.description else None


def death_of(stack):
    def error():
        try:
            stack.check()
        except KeryxError as error:
            return str(error)

    return wait_until(error)


def test_data_outlasts_the_stack_and_nothing_else_does(home):
    assert (is_running(home), has_data(home), home.exists()) == (False, False, False)
    with attach(home) as stack:
        stack.write_env()
        execute(stack.variables, "create table jobs as select 7")
        processes = stack_processes(home)
        assert is_running(home)
    assert not alive(processes[1:])
    assert (is_running(home), has_data(home), (home / "env").exists()) == (False, True, False)
    with attach(home) as stack:
        assert execute(stack.variables, "table jobs") == (7,)


def test_it_is_private_to_this_machine_and_user(home):
    with attach(home) as stack:
        stack.write_env()
        processes = stack_processes(home)
        assert listening_hosts(processes) == ["127.0.0.1"] * 3
        password = psycopg.conninfo.conninfo_to_dict(stack.variables["KERYX_DATABASE_URL"])[
            "password"
        ]
        logs = [log.read_text() for log in home.rglob("*.log")]
        commands = [" ".join(process.cmdline()) for process in alive(processes)]
        for secret in (password, stack.variables["KERYX_MODEL_KEY"]):
            assert secret not in "".join(logs + commands)
        assert [each.name for each in home.iterdir() if each.stat().st_mode & 0o066] == []
        if shutil.which("git"):
            subprocess.run(["git", "init", "-q", home], check=True)
            assert subprocess.check_output(["git", "-C", home, "status", "--porcelain"]) == b""


def test_commands_that_start_together_share_a_stack_until_the_last_leaves(home, command):
    commands = [command(home) for _ in range(3)]
    seen = [json.loads(each.stdout.readline()) for each in commands]
    assert seen[0] == seen[1] == seen[2]
    with attach(home) as stack:
        assert stack.variables == seen[0]
        commands[0].kill()
        for each in commands[1:]:
            each.stdin.close()
            assert each.wait() == 0
        assert execute(stack.variables, "select 1") == (1,)
        stack.check()
    assert not is_running(home)
    with pytest.raises(psycopg.OperationalError):
        execute(seen[0], "select 1")


@pytest.mark.parametrize("victims", ["the command", "the command and supervisor", "every process"])
def test_kill_9_leaves_no_process_and_loses_no_data(home, command, victims):
    attached = command(home)
    execute(json.loads(attached.stdout.readline()), "create table jobs as select 7")
    processes = stack_processes(home, attached.pid)
    others = {"the command": [], "the command and supervisor": processes[:1]}
    for process in [*others.get(victims, processes), attached]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not alive(processes))
    assert not is_running(home)
    with attach(home) as stack:
        assert not (home / "env").exists()
        assert execute(stack.variables, "table jobs") == (7,)


@pytest.mark.parametrize(
    ("victim", "log"),
    [
        ("embedded.supervisor", "logs/supervisor.log"),
        ("embedded.mock_cluster", "logs/broker.log"),
        ("bin/postgres", "postgres/postgres.log"),
    ],
)
def test_a_death_stops_the_rest_and_names_a_log(home, victim, log):
    with attach(home) as stack:
        stack.write_env()
        processes = stack_processes(home)
        running(processes, victim).kill()
        message = death_of(stack)
        assert message.endswith(f"See {home / log}.")
        assert "\n" not in message
        wait_until(lambda: not alive(processes))
    assert not (home / "env").exists()


def test_ctrl_c_leaves_the_servers_up_while_the_command_winds_down(home, command):
    attached = command(home)
    variables = json.loads(attached.stdout.readline())
    groups = {os.getpgid(each.pid) for each in alive(stack_processes(home, attached.pid))}
    assert attached.pid not in groups
    os.killpg(attached.pid, signal.SIGINT)
    assert attached.stdout.readline() == "interrupted\n"
    assert execute(variables, "select 1") == (1,)
    attached.stdin.close()
    assert attached.wait() == 0
    assert not is_running(home)


def test_deleting_the_home_stops_the_stack(home):
    with attach(home) as stack:
        processes = stack_processes(home)
        home.rename(home.with_name("trash"))
        assert "stopped" in death_of(stack)
        wait_until(lambda: not alive(processes))


def test_a_server_that_cannot_start_gives_one_line(home):
    (home / "postgres" / "data").mkdir(parents=True)
    with pytest.raises(KeryxError) as raised, attach(home):
        pass
    assert str(raised.value).startswith("The embedded Postgres did not start")
    assert str(raised.value).endswith(f"See {home / 'postgres' / 'postgres.log'}.")
    assert "\n" not in str(raised.value)
    assert not is_running(home)


def test_a_home_that_is_not_a_folder_gives_one_line(home):
    home.write_text("")
    with pytest.raises(KeryxError, match="Set KERYX_HOME"), attach(home):
        pass


def test_shells_and_dotenv_read_the_env_file_alike(home):
    def after(reading):
        output = subprocess.check_output(["sh", "-c", f"{reading}; env"], cwd=home, text=True)
        return dict(line.partition("=")[::2] for line in output.splitlines())

    with attach(home) as stack:
        stack.write_env({"KERYX_APP": "app.py:app"})
        assert stat.S_IMODE((home / "env").stat().st_mode) == 0o600
        plain = stack.variables | {"KERYX_APP": "app.py:app"}
        assert plain.items() <= after("export $(cat env)").items()

        awkward = {"KERYX_APP": "my $app (2).py", "OTHER": "it's #1"}
        stack.write_env(awkward)
        assert dotenv_values(home / "env") == stack.variables | awkward
        assert (stack.variables | awkward).items() <= after("set -a; . ./env").items()

        with pytest.raises(UsageError, match="KERYX_APP"):
            stack.write_env({"KERYX_APP": "two\nlines"})


def test_importing_it_loads_none_of_the_heavy_libraries(python):
    modules = python("import sys, keryx.embedded; print(*sys.modules)").stdout.read().split()
    assert "keryx.embedded.stack" in modules
    assert not {"numpy", "xllamacpp", "huggingface_hub", "gguf", "rich"} & set(modules)

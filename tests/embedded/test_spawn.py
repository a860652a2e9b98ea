import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from keryx.embedded import spawn
from tests.embedded.support import alive, wait_until

PARENT = """
    import sys
    from keryx.embedded import processes

    processes.KERNEL_SIGNALS_ORPHANS = sys.argv[1] == "kernel"
    print(processes.spawn(["sh", "-c", "echo running >&2; exec sleep 600"], stderr=1).pid)
    sys.stdin.read()
"""


@pytest.mark.parametrize("tie", ["kernel", "watcher"] if sys.platform == "linux" else ["watcher"])
def test_a_child_dies_with_a_parent_that_is_killed(python, tie):
    parent = python(PARENT, tie)
    pid, _ = sorted(parent.stdout.readline() for _ in range(2))
    child = psutil.Process(int(pid))
    assert alive([child])
    parent.kill()
    wait_until(lambda: not alive([child]))


def test_the_pid_and_the_environment_are_the_commands_own():
    child = spawn(["/bin/sh", "-c", "echo $$ $WORD"], {"WORD": "hi"}, stdout=subprocess.PIPE)
    assert child.communicate()[0].decode().split() == [str(child.pid), "hi"]


def test_a_child_outlives_the_thread_that_asked_for_it():
    def start():
        child = spawn(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        child.stdin.write(b"1")
        assert child.stdout.read(1) == b"1"
        return child

    with ThreadPoolExecutor(1) as pool:
        child = pool.submit(start).result()
    assert child.communicate(b"2")[0] == b"2"
    assert child.returncode == 0


def test_a_missing_command_says_so():
    child = spawn(["no-such-command"], stderr=subprocess.PIPE, text=True)
    assert child.communicate()[1] == "cannot run no-such-command: No such file or directory\n"
    assert child.returncode == 127

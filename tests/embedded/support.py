"""What the tests of the embedded stack share."""

import time
from contextlib import suppress

import psutil


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            # Linux calls a process a zombie while its other threads still hold its sockets.
            ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
            if process.is_running() and not ended:
                living.append(process)
    return living


def running(processes, word):
    """The one among `processes` that has `word` as the end of one of its arguments."""
    matches = []
    for process in processes:
        with suppress(psutil.Error):
            if any(argument.endswith(word) for argument in process.cmdline()):
                matches.append(process)
    assert len(matches) == 1, matches
    return matches[0]


def stack_processes(home, parent=None):
    """The supervisor that `parent` started for `home`, and then all that it has started."""
    supervisor = running(psutil.Process(parent).children(), str(home))
    return [supervisor, *supervisor.children(recursive=True)]


def listening_hosts(processes):
    hosts = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections("inet")
            hosts += [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    return hosts

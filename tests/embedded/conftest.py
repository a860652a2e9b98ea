import os
import subprocess
import sys
import threading
from textwrap import dedent

import pytest

from tests.embedded.hub import REPOSITORY, Hub


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("KERYX_EMBEDDED_MODEL", raising=False)
    return tmp_path / "my home"


@pytest.fixture
def python():
    """Starts a script in a session of its own, with pipes to and from it."""
    started = []

    def start(script, *arguments, **variables):
        started.append(
            subprocess.Popen(
                [sys.executable, "-u", "-c", dedent(script), *arguments],
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdin.close()
        process.stdout.close()


@pytest.fixture
def command(python):
    """Starts a process that prints its stack's variables and stays attached until stdin closes."""
    script = """
        import json, sys
        from keryx.embedded import attach

        with attach(sys.argv[1]) as stack:
            stack.write_env()
            try:
                print(json.dumps(stack.variables))
                sys.stdin.read()
            except KeyboardInterrupt:
                print("interrupted")
                sys.stdin.read()
    """
    return lambda home: python(script, str(home))


@pytest.fixture
def hub(home, tmp_path, monkeypatch):
    """A hub of our own, and empty caches, for every process that the test starts."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("KERYX_EMBEDDED_MODEL", REPOSITORY)
        for name in ("HF_HUB_OFFLINE", "HF_TOKEN", "FORCE_COLOR"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.may_send_weights.set()
        server.shutdown()

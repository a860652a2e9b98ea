"""Running the real command, to its end or beside the test."""

import subprocess
import sys
import uuid

import psutil

from keryx.embedded import spawn
from tests.embedded.support import wait_until
from tests.support.cluster import PATIENCE

KERYX = [sys.executable, "-m", "keryx"]


def new_id():
    return f"j{uuid.uuid4().hex[:10]}"


def only_line(done, status):
    """What a command that was to fail said."""
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    (line,) = done.stderr.splitlines()
    return line


class Background:
    def __init__(self, arguments, env, folder):
        self._out, self._err = (folder / f"{new_id()}.{kind}" for kind in ("out", "err"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = spawn([*KERYX, *arguments], env, stdout=out, stderr=err, cwd=folder)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def says(self, words):
        wait_until(lambda: words in self.stderr or self.process.poll() is not None, PATIENCE)
        assert words in self.stderr
        return self

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def status(self):
        return self.process.wait(PATIENCE)


class Shell:
    """A folder and an environment, as a person's terminal has."""

    def __init__(self, folder, env):
        self.folder = folder
        self.env = env
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._started:
            command.process.kill()
            command.process.wait()
            print(command.stderr)

    def keryx(self, *arguments, stdin=None, **env):
        return subprocess.run(
            [*KERYX, *arguments],
            env=self.env | env,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def start(self, *arguments, **env):
        self._started.append(Background(arguments, self.env | env, self.folder))
        return self._started[-1]

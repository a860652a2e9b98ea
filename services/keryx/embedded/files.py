"""Private files, and locks that the kernel releases however their holder dies."""

import fcntl
import os
import tempfile
import time
from io import FileIO
from pathlib import Path

POLL_SECONDS = 0.02


def open_private(path: Path, mode: str = "a") -> FileIO:
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_private(path: Path, text: str) -> None:
    """Readers see the old text or all of the new, and only the owner may read either."""
    write_held(path, text).close()


def write_held(path: Path, text: str) -> FileIO:
    """Like `write_private`, and the file `is_held` until the returned one is closed."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    file = FileIO(descriptor, "w")
    fcntl.flock(file, fcntl.LOCK_EX)
    file.write(text.encode())
    os.fsync(descriptor)
    os.replace(draft, path)
    return file


def lock(path: Path, *, shared: bool = False) -> FileIO:
    """Waits for the lock, which lasts until every process that has the file open closes it."""
    file = open_private(path)
    try:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    except BaseException:
        file.close()
        raise
    return file


def try_lock(path: Path, *, seconds: float = 0) -> FileIO | None:
    """The exclusive lock, or None if it is still taken after `seconds`."""
    deadline = time.monotonic() + seconds
    file = open_private(path)
    while not _flock(file, fcntl.LOCK_EX):
        if time.monotonic() >= deadline:
            file.close()
            return None
        time.sleep(POLL_SECONDS)
    return file


def unlock(file: FileIO) -> None:
    """Releases a lock at once, even if a forked child has the file open too."""
    fcntl.flock(file, fcntl.LOCK_UN)
    file.close()


def is_locked(path: Path) -> bool:
    """Whether anyone holds `lock(path)`. Asking takes the lock for an instant."""
    with open_private(path) as file:
        return not _flock(file, fcntl.LOCK_EX)


def is_held(file: FileIO) -> bool:
    """Whether the writer of a `write_held` file still has it. Any number may ask at once."""
    return not _flock(file, fcntl.LOCK_SH)


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return " ".join(lines[-1].split()).rstrip(".")[:200] if lines else ""


def _flock(file: FileIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

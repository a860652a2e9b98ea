"""Makes sure that the model's file exists. One process fetches it; any others watch."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

from keryx.contracts.errors import KeryxError
from keryx.embedded.files import try_lock
from keryx.embedded.model.progress import Report, progress_display
from keryx.embedded.model.source import ModelSource

_WATCH_SECONDS = 0.2


def prepare(source: ModelSource) -> None:
    try:
        source.gguf.parent.mkdir(parents=True, exist_ok=True)
        with progress_display() as show:
            while not source.is_ready:
                if not _fetch_unless_another_is(source, show):
                    if report := latest_report(source):
                        show(report)
                    time.sleep(_WATCH_SECONDS)
    except (KeryxError, OSError) as error:
        raise KeryxError(f"The model {source.name} cannot be prepared: {error}") from error


def latest_report(source: ModelSource) -> Report | None:
    with suppress(OSError, ValueError):  # Not begun, or caught in mid-write.
        return Report.loads(source.sibling(".progress").read_text())
    return None


def _fetch_unless_another_is(source: ModelSource, show: Callable[[Report], None]) -> bool:
    lock = try_lock(source.sibling(".lock"))
    if lock is None:
        return False
    shared = source.sibling(".progress")

    def report(progress: Report) -> None:
        shared.write_text(progress.dumps())
        show(progress)

    with lock:
        try:
            shared.unlink(missing_ok=True)
            if not source.is_ready:
                from keryx.embedded.model.fetch import fetch  # numpy and the hub load slowly.

                fetch(source, report)
        finally:
            shared.unlink(missing_ok=True)
    return True


if __name__ == "__main__":
    try:
        prepare(ModelSource.configured())
    except KeryxError as error:
        print(error)
        sys.exit(1)

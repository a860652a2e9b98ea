"""Postgres, a Kafka broker and a model on this machine, with nothing to set up.

Commands `attach` to the stack of a home folder. The first starts a supervisor, which owns the
servers and stops them when no command is left. All of that is told by file locks, which the
kernel releases even after a kill -9.
"""

from keryx.embedded.model.source import ModelSource
from keryx.embedded.processes import spawn
from keryx.embedded.stack import Stack, attach, has_data, is_running

__all__ = ["Stack", "attach", "has_data", "is_running", "prepare_model", "spawn"]


def prepare_model() -> None:
    """Downloads and converts the model with progress on stderr, unless that was done before.

    If another process is already at it, this shows that one's progress until it ends.
    """
    source = ModelSource.configured()
    if not source.is_ready:
        from keryx.embedded.model.prepare import prepare

        prepare(source)

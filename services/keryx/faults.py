"""Named points at which a test can kill the process: `KERYX_FAULT=after_commit:3` dies at the
third commit. Unset, a point costs one comparison."""

import itertools
import os
import signal
from typing import Literal

FaultPoint = Literal[
    "before_claim",
    "after_claim",
    "before_commit",
    "after_commit",
    "before_announce",
    "after_announce",
    "before_offset_store",
    "after_offset_store",
    "before_publish",
    "after_publish",
    "before_accept",
    "after_accept",
]

_point, _, _nth = os.environ.get("KERYX_FAULT", "").partition(":")
_passes = itertools.count(1)


def fault_point(name: FaultPoint) -> None:
    if name == _point and next(_passes) == int(_nth or 1):
        os.kill(os.getpid(), signal.SIGKILL)

"""Programs that the test command does not need, and that .ci/run installs."""

import os
import shutil

import pytest


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(f"{program} is not on PATH")

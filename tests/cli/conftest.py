import os

import pytest

from tests.cli.commands import Shell
from tests.support.cluster import ROOT


@pytest.fixture
def shell(tmp_path):
    """An empty folder, with nothing configured."""
    with Shell(tmp_path, os.environ | {"PYTHONPATH": str(ROOT), "LEDGER": str(tmp_path)}) as fresh:
        yield fresh


@pytest.fixture
def fleet_shell(fleet, tmp_path):
    with Shell(tmp_path, fleet.env) as configured:
        yield configured

"""`keryx doctor`: what is wrong with a set-up, and what to do about it."""

import typer

from keryx.cli.exits import FAILED
from keryx.cli.options import AppSpec, Json
from keryx.cli.terminal import emit_json, emit_table, reserve_stdout


def doctor(app: AppSpec = None, json: Json = False) -> None:
    """Say what is wrong with a set-up. Changes nothing; exits 1 on a problem."""
    from keryx.cli.servers import load_settings
    from keryx.doctor.examination import examine

    reserve_stdout()
    findings = examine(lambda: load_settings(app=app))
    is_healthy = all(finding.status != "problem" for finding in findings)
    if json:
        emit_json({"ok": is_healthy, "findings": [finding._asdict() for finding in findings]})
    else:
        emit_table(
            ("PROBLEM" if status == "problem" else status, check, message)
            for check, status, message in findings
        )
    if not is_healthy:
        raise typer.Exit(FAILED)

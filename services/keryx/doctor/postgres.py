"""Checks of the database, its schema and the run-time role."""

import asyncio
from itertools import groupby

from keryx.contracts.errors import KeryxError
from keryx.doctor.findings import ASK_ADMINISTRATOR, Check, Finding, listed, ok, problem, skipped
from keryx.doctor.fleet import Fleet, read_fleet
from keryx.settings import Settings
from keryx.store import inspection
from keryx.store.database import Database
from keryx.store.schema import latest_version, stored_version


async def check_postgres(settings: Settings) -> tuple[Fleet | None, list[Finding]]:
    """Also returns what the database knows of workers and work, if that can be read."""
    findings: list[Finding] = []
    stage: Check = "postgres"
    patience = 2 * settings.connect_seconds  # longer than connecting, whose error says more
    database = None
    try:
        database = Database(settings, name="keryx doctor")
        async with asyncio.timeout(patience):
            session = await inspection.session(database)
            findings += _check_session(session, database.address)
            stage = "schema"
            missing = await inspection.missing_privileges(database)
            if any(p.kind == "schema" or p.name == "migrations" for p in missing):
                findings.append(skipped("schema", "The role may not read the schema's version."))
                return None, findings + _check_privileges(session.role, missing)
            version = await stored_version(database)
            findings.append(_check_version(database.schema, version))
            if version:
                findings += _check_privileges(session.role, missing)
            if version >= latest_version() and "SELECT" not in {p.action for p in missing}:
                return await read_fleet(database), findings
    except KeryxError as error:
        findings.append(problem(stage, str(error)))
    except TimeoutError:
        advice = "Look for a held lock, or a pooler with no free connection."
        findings.append(problem(stage, f"Postgres gave no answer in {patience:g} s. {advice}"))
    finally:
        if database:
            await database.close()
    return None, findings


def _check_session(session: inspection.Session, address: str) -> list[Finding]:
    place = f"Database {session.database} at {address}"
    findings = []
    if session.encoding != "UTF8":
        advice = "Use one that was created with ENCODING 'UTF8'."
        findings.append(problem("postgres", f"{place} is in {session.encoding}. {advice}"))
    if session.is_read_only:
        advice = "Point KERYX_DATABASE_URL at the primary, as a role that may write."
        findings.append(problem("postgres", f"{place} is read-only. {advice}"))
    return findings or [ok("postgres", f"{place} answers to role {session.role}, in UTF8.")]


def _check_version(schema: str, version: int) -> Finding:
    latest = latest_version()
    if version >= latest:
        newer = f", newer than this keryx's {latest}" if version > latest else ""
        return ok("schema", f"Schema {schema} is at version {version}{newer}.")
    state = f"is at version {version}, not {latest}" if version else "has not been set up"
    return problem("schema", f"Schema {schema} {state}. Run `keryx migrate`. {ASK_ADMINISTRATOR}")


def _check_privileges(role: str, missing: list[inspection.Privilege]) -> list[Finding]:
    lacks = "; ".join(
        f"{action} on {kind} {listed(privilege.name for privilege in same)}"
        for (action, kind), same in groupby(missing, lambda p: (p.action, p.kind))
    )
    if not lacks:
        return [ok("privileges", f"Role {role} has every privilege that it needs.")]
    advice = "Have the schema's owner run the SQL from `keryx migrate --print --sql`."
    return [problem("privileges", f"Role {role} lacks {lacks}. {advice}")]

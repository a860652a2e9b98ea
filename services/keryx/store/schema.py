"""Numbered migrations, applied under a lock.

Tables change through `migrations/`. Functions live in `routines/`, which always show their present
form and are replaced whenever a migration is applied, so a change to one needs a migration too.
"""

from keryx.contracts.errors import UsageError
from keryx.store.database import Database, StatementError
from keryx.store.statements import quoted, read_folder

TABLE_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE")


def _migrations(schema: str) -> dict[int, str]:
    return {int(name[:4]): sql for name, sql in read_folder("migrations", schema).items()}


def latest_version() -> int:
    return max(_migrations("keryx"))


async def stored_version(database: Database) -> int:
    table = f"{quoted(database.schema)}.migrations"
    [(exists,)] = await database.run(b"SELECT to_regclass(%(name)s) IS NOT NULL", {"name": table})
    if not exists:
        return 0
    [(version,)] = await database.run(f"SELECT max(version) FROM {table}".encode(), {})
    return int(version)


def migration_script(schema: str) -> str:
    """One statement that brings any earlier version up to date, and leaves a later one alone.

    Being one statement, it is atomic, holds its lock through a pooler, and can be run by hand.
    """
    steps = "".join(
        f"IF stored < {version} THEN\nEXECUTE $migration$\n{sql}$migration$;\n"
        f"INSERT INTO migrations (version) VALUES ({version});\nEND IF;\n"
        for version, sql in _migrations(schema).items()
    )
    routines = "\n".join(read_folder("routines", schema).values())
    return f"""DO $keryx$
DECLARE
    stored int;
BEGIN
PERFORM pg_advisory_xact_lock(hashtext('keryx migrate {schema}'));
IF current_setting('server_encoding') <> 'UTF8' THEN
    RAISE EXCEPTION 'keryx needs a database whose encoding is UTF8';
END IF;
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN
    CREATE SCHEMA {quoted(schema)};
END IF;
SET LOCAL search_path = {quoted(schema)};
SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = warning;
CREATE TABLE IF NOT EXISTS migrations (
    version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
SELECT coalesce(max(version), 0) INTO stored FROM migrations;
{steps}IF stored < {latest_version()} THEN
EXECUTE $routines$
{routines}$routines$;
END IF;
END $keryx$;
"""


def grant_script(schema: str, role: str) -> str:
    """All that a role needs at run time, also on what its runner's later migrations create."""
    inside, to = f"SCHEMA {quoted(schema)}", f"TO {quoted(role)};\n"
    changes = ", ".join(TABLE_PRIVILEGES)
    return (
        f"GRANT USAGE ON {inside} {to}"
        f"GRANT {changes} ON ALL TABLES IN {inside} {to}"
        f"GRANT EXECUTE ON ALL FUNCTIONS IN {inside} {to}"
        f"ALTER DEFAULT PRIVILEGES IN {inside} GRANT {changes} ON TABLES {to}"
        f"ALTER DEFAULT PRIVILEGES IN {inside} GRANT EXECUTE ON FUNCTIONS {to}"
    )


async def migrate(database: Database) -> tuple[int, int]:
    """Returns the version before and after. Needs no DDL rights when there is nothing to do."""
    try:
        before = await stored_version(database)
        if before < latest_version():
            # At a stricter level, it would not see what the lock's last holder did.
            isolation = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n"
            await database.run((isolation + migration_script(database.schema)).encode(), None)
    except StatementError as error:
        raise UsageError(
            f"Schema {database.schema} is not ready, and cannot be made so. {error}. Run "
            "`keryx migrate` as its owner, or hand `keryx migrate --print` to an administrator."
        ) from None
    return before, max(before, latest_version())

"""`keryx migrate`: make the schema and the topics, or list them for an administrator."""

from typing import Annotated

import typer

from keryx.cli.options import AppSpec, Json
from keryx.cli.terminal import counted, emit, emit_json, reserve_stdout
from keryx.contracts.errors import UsageError
from keryx.redaction import register_environment


def migrate(
    app: AppSpec = None,
    only_print: Annotated[
        bool,
        typer.Option(
            "--print",
            help="Change nothing; print the topics, groups, ACLs and SQL as a shell script.",
        ),
    ] = False,
    sql: Annotated[bool, typer.Option("--sql", help="With --print: only the SQL.")] = False,
    principal: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="With --print: who gets the ACLs. Default: KERYX_KAFKA_SASL_USERNAME.",
        ),
    ] = None,
    database_role: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="With --print: who gets the grants. Default: KERYX_DATABASE_URL's user.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Create or upgrade the schema and the topics."""
    if not only_print and (sql or principal or database_role):
        raise UsageError("--sql, --principal and --database-role need --print.")
    register_environment()
    reserve_stdout()
    if only_print:
        _print_requirements(app, principal, database_role, sql, json)
    else:
        _migrate(app, json)


def _print_requirements(
    app: str | None, principal: str | None, database_role: str | None, sql: bool, json: bool
) -> None:
    from keryx.cli.servers import own_settings
    from keryx.doctor.configuration import app_roles
    from keryx.doctor.requirements import Requirements

    settings = own_settings(app=app)  # a `keryx dev` that happens to run is not what is meant
    roles = [] if sql else app_roles(settings.app)
    needed = Requirements(settings, roles, principal, database_role)
    if json:
        emit_json({"sql": needed.sql} if sql else needed.data)
    else:
        emit((needed.sql if sql else needed.script).rstrip())


def _migrate(app: str | None, json: bool) -> None:
    import asyncio

    from keryx.cli.servers import load_settings, require_servers
    from keryx.doctor.configuration import app_roles
    from keryx.doctor.migration import migrate_servers

    settings = load_settings(app=app)
    require_servers(settings)
    done = asyncio.run(migrate_servers(settings, app_roles(settings.app)))
    if json:
        emit_json(done)
        return
    if done.version_before == done.version:
        emit(f"Schema {done.schema} was already at version {done.version}.")
    elif done.version_before:
        emit(f"Upgraded schema {done.schema} from version {done.version_before} to {done.version}.")
    else:
        emit(f"Created schema {done.schema}, at version {done.version}.")
    for topic in done.created_topics:
        emit(f"Created topic {topic}.")
    if existing := len(done.topics) - len(done.created_topics):
        emit(f"Found {counted(existing, 'topic')} already there.")

"""Connections to Postgres. Every call is one statement, so no lock outlives a round trip."""

import asyncio
import itertools
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import RowFactory, dict_row, tuple_row

from keryx.contracts.errors import KeryxError, UnreachableError, UsageError
from keryx.outage import Outage, backoff
from keryx.redaction import redact, register_secret
from keryx.settings import Settings
from keryx.store.statements import named_queries

_CONNECTIONS = 4
_LONGEST_BACKOFF = 1.0  # well under a lease
# Connection trouble, lack of resources, shutdown, I/O errors, and a primary turned standby.
_OUTAGE_STATES = ("08", "28", "3D", "53", "57P", "58", "25006")
_CONFLICT_STATES = ("40", "55P03")  # a deadlock or a lock timeout: simply try again
_CANCELLED = "57014"  # perhaps by a statement_timeout, which it would then always meet
_NO_LEASE = "KX001"


class StatementError(KeryxError):
    """Postgres refused a statement, and would again."""


class NoLeaseError(KeryxError):
    """The worker's heartbeat is overdue, so it may not claim."""


class Database:
    """A patient one outlasts any outage; it is only given statements that are safe to repeat."""

    def __init__(self, settings: Settings, name: str = "keryx") -> None:
        self.schema = settings.schema_name
        self.queries = named_queries(self.schema)
        self.options = _connection_options(settings, name)
        self.address = f"{self.options.get('host', 'localhost')}:{self.options.get('port', 5432)}"
        self.outage = Outage(f"Postgres at {self.address}")
        self.patient = False
        self._idle: list[psycopg.AsyncConnection[Any]] = []
        self._turns = asyncio.Semaphore(_CONNECTIONS)

    async def rows(self, query: str, /, **parameters: Any) -> list[tuple[Any, ...]]:
        return await self.run(self.queries[query], parameters)

    async def records(self, query: str, /, **parameters: Any) -> list[dict[str, Any]]:
        return await self.run(self.queries[query], parameters, dict_row)

    async def column(self, query: str, /, **parameters: Any) -> list[Any]:
        return [row[0] for row in await self.rows(query, **parameters)]

    async def value(self, query: str, /, **parameters: Any) -> Any:
        return (await self.rows(query, **parameters))[0][0]

    async def run(
        self, sql: bytes, parameters: dict[str, Any] | None, shape: RowFactory[Any] = tuple_row
    ) -> list[Any]:
        for failures in itertools.count():
            reused = bool(self._idle)
            try:
                rows = await self._run_once(sql, parameters, shape)
            except psycopg.Error as error:
                state = error.sqlstate or ""
                if state == _NO_LEASE:
                    raise NoLeaseError(str(error)) from None
                if not (
                    state.startswith(_CONFLICT_STATES) or (state == _CANCELLED and failures < 3)
                ):
                    if not is_outage(error):
                        raise StatementError(f"Postgres refused: {first_line(error)}") from None
                    await self.close()  # the idle connections are as dead as this one
                    if reused:
                        continue
                    if not self.patient:
                        raise self.unreachable(error) from None
                    self.outage.begin(first_line(error))
                await asyncio.sleep(backoff(failures, 0.05, _LONGEST_BACKOFF))
            else:
                self.outage.end()
                return rows
        raise AssertionError

    def unreachable(self, error: psycopg.Error) -> UnreachableError:
        return UnreachableError(
            f"Cannot use Postgres at {self.address}: {first_line(error)}. "
            "Check that it is running, and KERYX_DATABASE_URL."
        )

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def _run_once(
        self, sql: bytes, parameters: dict[str, Any] | None, shape: RowFactory[Any]
    ) -> list[Any]:
        async with self._turns:
            if self._idle:
                connection = self._idle.pop()
            else:
                connection = await psycopg.AsyncConnection.connect(**self.options)
            try:
                cursor = connection.cursor(row_factory=shape, binary=parameters is not None)
                await cursor.execute(sql, parameters)
                rows = await cursor.fetchall() if cursor.rownumber is not None else []
            except BaseException:
                await connection.close()
                raise
            self._idle.append(connection)
            return rows


def is_outage(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate.startswith(_OUTAGE_STATES)


def first_line(error: psycopg.Error) -> str:
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return redact(" ".join(line.rpartition("failed: ")[2].split()))


def _connection_options(settings: Settings, name: str) -> dict[str, Any]:
    if settings.database_url is None:
        raise UsageError("No database is set. Start `keryx dev`, or set KERYX_DATABASE_URL.")
    try:
        given = conninfo_to_dict(settings.database_url.get_secret_value())
    except psycopg.ProgrammingError:  # its message would quote the password
        raise UsageError(
            "KERYX_DATABASE_URL is not a URL like postgresql://user:password@host:5432/database."
        ) from None
    register_secret(str(given.get("password", "")))
    defaults = {
        "connect_timeout": max(2, round(settings.connect_seconds)),
        # Without these, a server that vanishes without closing its sockets hangs a call for hours.
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 15_000,
    }
    fixed = {
        "application_name": name,
        "client_encoding": "UTF8",
        "autocommit": True,
        "prepare_threshold": None,  # poolers lose prepared statements; functions cache plans anyway
    }
    return defaults | given | fixed

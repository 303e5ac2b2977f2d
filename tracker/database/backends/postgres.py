"""The backend for a database on a Postgres server."""

import os
import subprocess
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker.database.backends.base import VERSION_TABLE, Backend
from tracker.errors import DatabaseError

# The advisory lock that serializes migrations. Any key that no other program uses would do.
MIGRATION_LOCK_KEY = 0x7472_6163
# With these libpq parameters, an unreachable server is detected within 30 s.
CONNECTION_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,  # In milliseconds. The other durations are in seconds.
}
_DUMP_SIGNATURE = b"PGDMP"
_DEFAULT_ERROR_HINT = "Check --db, and that the server is running."
_ERROR_HINTS_BY_SQLSTATE = {
    "53100": "Free some space on the server's disk.",  # disk_full
    "25006": "Use a database URL that allows writing.",  # read_only_sql_transaction
    "42501": "Ask the database administrator for that privilege.",  # insufficient_privilege
}


class Postgres(Backend):
    """A Postgres database. Backups are made with pg_dump and restored with pg_restore."""

    backup_suffix = ".dump"

    def __init__(self, url: sa.URL) -> None:
        default_timeouts = {
            name: value for name, value in CONNECTION_TIMEOUTS.items() if name not in url.query
        }
        try:
            super().__init__(
                url.set(drivername="postgresql+psycopg"),
                pool_pre_ping=True,
                connect_args=default_timeouts | {"client_encoding": "UTF8"},
            )
        except ImportError as error:
            raise DatabaseError(
                'Postgres needs psycopg. Install the extra: pip install ".[postgres]".'
            ) from error
        self.url = url.set(drivername="postgresql")
        sa.event.listen(self.engine, "connect", self._check_encoding, insert=True)

    def begin_transaction(self, connection: sa.Connection, mode: str) -> None:
        if mode == "read":
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        elif mode == "migrate":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_KEY)))

    def get_error_hint(self, error: BaseException) -> str:
        sqlstate = getattr(error, "sqlstate", "")
        return _ERROR_HINTS_BY_SQLSTATE.get(sqlstate, _DEFAULT_ERROR_HINT)

    def copy_to(self, path: Path) -> None:
        escaped_schema = self._get_current_schema().replace('"', '""')
        self._run_client_program(
            "pg_dump", "--format=custom", f'--schema="{escaped_schema}"', f"--file={path}"
        )

    def check_backup(self, backup_path: Path) -> None:
        with backup_path.open("rb") as file:
            is_dump = file.read(len(_DUMP_SIGNATURE)) == _DUMP_SIGNATURE
        schema = self._get_current_schema()
        if is_dump:
            table_of_contents = self._run_client_program("pg_restore", "--list", str(backup_path))
            if f" TABLE {schema} {VERSION_TABLE} " in table_of_contents:
                return
        raise DatabaseError(
            f"{backup_path} is not a backup of tracker on Postgres, in the schema {schema}. "
            "Specify a backup of such a database."
        )

    def restore_backup(self, backup_path: Path, safety_copy_path: Path) -> None:
        if sa.inspect(self.engine).has_table(VERSION_TABLE):
            safety_copy_path.touch(0o600, exist_ok=False)
            self.copy_to(safety_copy_path)
        try:
            self._run_client_program(
                "pg_restore",
                "--single-transaction",
                "--clean",
                "--if-exists",
                "--no-owner",
                "--no-acl",
                f"--schema={self._get_current_schema()}",
                str(backup_path),
            )
        except DatabaseError as error:
            safety_copy_path.unlink(missing_ok=True)
            raise DatabaseError(
                f"{error} Nothing was changed. An older version's backup needs an empty database."
            ) from error

    def _check_encoding(self, driver_connection: Any, _connection_record: Any) -> None:
        encoding = driver_connection.info.parameter_status("server_encoding")
        if encoding != "UTF8":
            driver_connection.close()
            raise DatabaseError(
                f"{self.location} is encoded in {encoding}, which cannot represent every name. "
                "Create a database with `createdb -E UTF8 -T template0`, and move any data with "
                "pg_dump."
            )

    def _get_current_schema(self) -> str:
        with self.engine.connect() as connection:
            return connection.scalar(sa.select(sa.func.current_schema())) or "public"

    def _run_client_program(self, program: str, *arguments: str) -> str:
        """Run a Postgres client program on this database, and return its standard output."""
        from psycopg.conninfo import make_conninfo

        _, connect_kwargs = self.engine.dialect.create_connect_args(self.url)
        parameters = {
            name: str(value) for name, value in connect_kwargs.items() if name != "context"
        }
        environment = dict(os.environ)
        if "password" in parameters:
            # Other users of the computer can read a command line, but not the environment.
            environment["PGPASSWORD"] = parameters.pop("password")
        command = [program, "--no-password", f"--dbname={make_conninfo(**parameters)}", *arguments]
        try:
            process = subprocess.run(
                command, env=environment, check=True, capture_output=True, text=True
            )
        except FileNotFoundError as error:
            raise DatabaseError(
                f"{program} is not installed. Install the Postgres client programs."
            ) from error
        except subprocess.CalledProcessError as error:
            first_line, _, _ = error.stderr.strip().partition("\n")
            cause = first_line.rstrip(".") or "it was killed"
            raise DatabaseError(f"{program} failed: {cause}.") from error
        return process.stdout

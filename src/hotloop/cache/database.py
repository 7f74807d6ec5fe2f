"""The tuning database: one SQLite file, which any number of processes may use at once.

Records are only ever added, under a digest of their contents, so merging in any order gives the same set and loses
nothing. Of those for one program, the newest counts. The file keeps SQLite's rollback journal, since a write-ahead log
works neither on a network disk nor in a folder that is only read. No connection outlives its transaction.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hotloop.cache.places import named_by, users_folder
from hotloop.errors import DatabaseError

if TYPE_CHECKING:
    import sqlite3

    from hotloop.cache.tunings import Hardware, Tuning

# SQLite's `user_version` and `application_id`.
VERSION, _APPLICATION = 1, int.from_bytes(b"hotl")
_TABLES = (
    """CREATE TABLE tunings (
        serial INTEGER PRIMARY KEY AUTOINCREMENT,
        identity TEXT NOT NULL UNIQUE,
        program TEXT NOT NULL,
        backend TEXT NOT NULL,
        vendor TEXT NOT NULL,
        time REAL NOT NULL,
        name TEXT NOT NULL,
        is_remote INTEGER NOT NULL,
        record TEXT NOT NULL
    )""",
    "CREATE INDEX by_program ON tunings (program, is_remote)",
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "INSERT INTO notes VALUES ('identity', lower(hex(randomblob(16))))",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
_ADD = """INSERT INTO tunings (identity, program, backend, vendor, time, name, is_remote, record)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (identity) DO UPDATE
    SET is_remote = min(is_remote, excluded.is_remote), name = max(name, excluded.name)"""
_MOST_LENDERS = 5000


class Unavailable(DatabaseError):
    """The file may well be sound, but it is locked, or cannot be opened or written."""


class Row(NamedTuple):
    """`name` is the kernel's, which is neither exported nor sent. A record that came over the network `is_remote`."""

    tuning: Tuning
    name: str = ""
    is_remote: bool = False
    # It rises with each record that this database gets.
    serial: int = 0


def default_path() -> Path:
    return named_by("HOTLOOP_DATABASE") or users_folder("data") / "tuning.sqlite"


class Database:
    """A file that does not exist is an empty database. `patience` is how many seconds to wait for another's lock."""

    def __init__(self, path: Path | None = None, patience: float = 30.0) -> None:
        self.path, self.patience = (path or default_path()).absolute(), patience

    def stamp(self) -> str:
        """Return a text that changes when the file does, and is empty if there is none."""
        try:
            status = os.stat(self.path)
        except OSError:
            return ""
        return f"{status.st_mtime_ns} {status.st_size}"

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[sqlite3.Connection | None]:
        """A reader of an empty database gets None."""
        if not writes and not self.stamp():
            yield None
            return
        import sqlite3

        try:
            if writes:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            # A reader may have to roll back what a killed writer left.
            address = f"{self.path.as_uri()}?mode={'rwc' if writes else 'rw'}"
            with closing(sqlite3.connect(address, timeout=self.patience, isolation_level=None, uri=True)) as connection:
                if writes:
                    # A commit is the journal's deletion, which only this setting makes durable.
                    connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                is_empty = self._is_empty(connection)
                for statement in _TABLES if is_empty and writes else ():
                    connection.execute(statement)
                yield None if is_empty and not writes else connection
                connection.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            reasons = ("BUSY", "LOCKED", "READONLY", "CANTOPEN", "FULL", "IOERR", "PERM")
            code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if isinstance(error, OSError) or code.startswith(reasons):
                raise Unavailable(f"cannot {'write' if writes else 'read'} {self.path}: {error}") from None
            raise self._damaged(error) from None

    def _damaged(self, reason: object) -> DatabaseError:
        remedy = ": move it away, or name another file in HOTLOOP_DATABASE" * (self.path == default_path().absolute())
        return DatabaseError(f"{self.path} is damaged, or is not a tuning database ({reason}){remedy}")

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        from hotloop.cache.tunings import require_known

        questions = "PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master"
        application, version, tables = (connection.execute(each).fetchone()[0] for each in questions)
        if not (application or version or tables):
            # SQLite takes a file of one byte for an empty one.
            if self.path.stat().st_size == 1:
                raise self._damaged("it has one byte")
            return True
        if application != _APPLICATION:
            raise self._damaged("it is another program's")
        require_known(version, VERSION, self.path)
        return False

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._transaction(writes=False) as connection:
            return connection.execute(statement, values).fetchall() if connection else []

    def _rows(self, condition: str, *values: object) -> list[Row]:
        from hotloop.cache.tunings import read_tuning

        found = self._query(f"SELECT record, identity, name, is_remote, serial FROM tunings WHERE {condition}", *values)
        try:
            rows = [Row(read_tuning(json.loads(x[0]), "a record"), str(x[2]), bool(x[3]), x[4]) for x in found]
        except (ValueError, TypeError, RecursionError) as error:
            raise self._damaged(error) from None
        if any(row.tuning.identity != each[1] for row, each in zip(rows, found, strict=True)):
            raise self._damaged("a record does not match its checksum")
        return rows

    def verify(self) -> None:
        """Look at every page, which a transaction does not."""
        for (verdict,) in self._query("PRAGMA quick_check(1)"):
            if verdict != "ok":
                raise self._damaged(" ".join(verdict.split()))

    def rows(self, after: int = 0, most: int = -1) -> list[Row]:
        """Return the records in the order in which they came."""
        return self._rows("serial > ? ORDER BY serial LIMIT ?", after, most)

    def tunings_of(self, program: str, hardware: Hardware) -> list[Tuning]:
        """Return a program's records from one vendor's hardware, newest first, and none that is remote."""
        condition = "program = ? AND is_remote = 0 AND backend = ? AND vendor = ? ORDER BY time DESC, identity"
        return [each.tuning for each in self._rows(condition, program, *hardware[:2])]

    def lenders(self, hardware: Hardware) -> list[Tuning]:
        """Return the newest records from one vendor's hardware. Remote ones come last, and so crowd out no other."""
        condition = "backend = ? AND vendor = ? ORDER BY is_remote, time DESC, identity LIMIT ?"
        return [each.tuning for each in self._rows(condition, *hardware[:2], _MOST_LENDERS)]

    def add(self, rows: Iterable[Row]) -> int:
        """Add all of them or none, durably, and return how many are new."""
        from hotloop.cache.tunings import read_tuning

        values = []
        for row in rows:
            # What could not be read back would damage the database.
            x = read_tuning(row.tuning.data(), "a record")
            values.append((x.identity, x.program, *x.hardware[:2], x.time, row.name, row.is_remote, x.text()))
        with self._transaction(writes=True) as connection:
            assert connection
            known = "SELECT 1 FROM tunings WHERE identity = ?"
            new = sum(not connection.execute(known, (each,)).fetchone() for each in {each[0] for each in values})
            connection.executemany(_ADD, values)
        return new

    def require_writable(self) -> None:
        """SQLite begins a transaction on a read-only file, and refuses only its first change."""
        with self._transaction(writes=True) as connection:
            assert connection
            connection.execute(f"PRAGMA user_version = {VERSION}")

    def remove(self, identities: Sequence[str]) -> None:
        with self._transaction(writes=True) as connection:
            assert connection
            connection.executemany("DELETE FROM tunings WHERE identity = ?", [(each,) for each in identities])

    def note(self, name: str) -> str:
        """The note "identity" tells this database from all others."""
        return "".join(str(each) for (each,) in self._query("SELECT value FROM notes WHERE name = ?", name))

    def set_note(self, name: str, value: str) -> None:
        with self._transaction(writes=True) as connection:
            assert connection
            connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, value))

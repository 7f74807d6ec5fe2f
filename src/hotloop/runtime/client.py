"""Exchanging records with the server that the user has named. Unless there is one, nothing here touches a network.

A program leaves the exchange to another process, and never waits for that, not even at exit.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from hotloop.cache.database import Database, Row
from hotloop.diagnostics import note, tracing
from hotloop.errors import DatabaseError

if TYPE_CHECKING:
    from hotloop.cache.tunings import Tuning

ROUTE = "/v1/tunings"
SHORTEST_TOKEN = 16
# Between the exchanges of programs that tune nothing, for one answer, and for a whole exchange.
_SECONDS_BETWEEN, _PATIENCE, _LONGEST_EXCHANGE = 600.0, 10.0, 60.0
# A server cannot fill the disk: a database that holds so many bytes takes no more from it.
_FULL = 1 << 30
_START = "import sys; sys.path[:] = sys.argv[1:]; from hotloop.runtime.client import exchange_alone; exchange_alone()"


def named_server() -> str:
    return os.environ.get("HOTLOOP_SERVER", "").strip()


def checked_token(token: str) -> str:
    token = token.strip()
    if len(token) < SHORTEST_TOKEN or not all("!" <= each <= "~" for each in token):
        wanted = f"at least {SHORTEST_TOKEN} ASCII characters with no spaces"
        remedy = "python -c 'import secrets; print(secrets.token_urlsafe())'"
        raise ValueError(f"a token is needed in HOTLOOP_TOKEN, of {wanted}. This makes one: {remedy}")
    return token


def messages(rows: list[Row]) -> Iterator[list[Row]]:
    """Cut the rows into parts that each fit a message. One that fits none is left out."""
    from hotloop.cache.tunings import LARGEST_MESSAGE

    part, room = list[Row](), (most := LARGEST_MESSAGE - 1024)
    for row in rows:
        if (size := len(row.tuning.text()) + 2) <= most:
            if size > room:
                yield part
                part, room = [], most
            part.append(row)
            room -= size
    yield from filter(None, [part])


class Client:
    """It follows no redirection and uses no proxy, so the token goes to the named server alone."""

    def __init__(self, address: str, token: str) -> None:
        from urllib.parse import urlsplit

        self.token, self.url = checked_token(token), urlsplit(address)
        if self.url.scheme not in ("http", "https") or not self.url.hostname or "@" in self.url.netloc:
            raise ValueError("a server's address must be like http://127.0.0.1:8377, with no user or password")
        self.port, self.name = self.url.port, f"the server at {address}"

    def _request(self, method: str, query: str = "", body: bytes | None = None) -> tuple[list[Tuning], dict[str, Any]]:
        import http.client

        from hotloop.cache.tunings import LARGEST_MESSAGE, decode, label

        kind = http.client.HTTPSConnection if self.url.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            port = self.port or kind.default_port
            with closing(kind(self.url.hostname or "", port, timeout=_PATIENCE)) as connection:
                connection.request(method, self.url.path.rstrip("/") + ROUTE + query, body, headers)
                with connection.getresponse() as response:
                    status, data = response.status, response.read(LARGEST_MESSAGE + 1)
        except (OSError, http.client.HTTPException) as error:
            raise DatabaseError(f"{self.name} does not answer: {label(str(error))}") from None
        if status != 200:
            raise DatabaseError(f"{self.name} refuses with status {status}: {label(data.decode(errors='replace'))}")
        if len(data) > LARGEST_MESSAGE:
            raise DatabaseError(f"{self.name} answers with more than {LARGEST_MESSAGE} bytes")
        tunings, document = decode(data, f"the answer of {self.name}")
        if type(document.get("identity")) is not str or type(count := document.get("count")) is not int or count < 0:
            raise DatabaseError(f"the answer of {self.name} is not that of `hotloop serve`")
        return tunings, document

    def send(self, tunings: list[Tuning]) -> int:
        """Return how many were new to the server. It has them all on its disk by then."""
        from hotloop.cache.tunings import encode

        return int(self._request("POST", body=encode(tunings))[1]["count"])

    def fetch(self, after: int) -> tuple[list[Tuning], str, int]:
        """Return the next records, the identity of the server's database, and what to ask for after these."""
        tunings, document = self._request("GET", f"?after={after}")
        return tunings, document["identity"][:64], document["count"]

    def exchange(self, database: Database, *, whole: bool) -> tuple[int, int]:
        """Return how many records were new to the server, and to us. Unless `whole`, go on from the last exchange."""
        database.verify()
        mark = f"server {self.url.geturl()}"
        known, fetched, sent = ("", 0, 0) if whole else json.loads(database.note(mark) or '["", 0, 0]')
        tunings, identity, following = self.fetch(fetched)
        if identity != known and (fetched or sent):
            return self.exchange(database, whole=True)
        given = taken = 0
        for part in messages([each for each in database.rows(sent) if not each.is_remote]):
            given, sent = given + self.send([each.tuning for each in part]), part[-1].serial
        while tunings and following > fetched:
            if database.stamp() and database.path.stat().st_size > _FULL:
                raise DatabaseError(f"{database.path} has passed {_FULL >> 20} MiB, and takes no more from a server")
            taken, fetched = taken + database.add(Row(each, is_remote=True) for each in tunings), following
            tunings, _, following = self.fetch(fetched)
        if (state := json.dumps([identity, fetched, sent])) != database.note(mark):
            database.set_note(mark, state)
        return given, taken


def exchange_soon(*, at_once: bool = False) -> None:
    """Start an exchange if a server is named, and if one is wanted `at_once` or the last was a while ago."""
    if not named_server():
        return
    path = Database().path
    mark = path.with_name(f"{path.name}.exchanged")
    with suppress(OSError):
        if not at_once and 0 <= time.time() - mark.stat().st_mtime < _SECONDS_BETWEEN:
            return
    try:
        Client(named_server(), os.environ.get("HOTLOOP_TOKEN", ""))
    except ValueError as error:
        warnings.warn(f"hotloop cannot use HOTLOOP_SERVER: {error}", RuntimeWarning, stacklevel=1)
        return
    import subprocess

    from hotloop.runtime import background

    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        # Whoever reads this program's output would wait for a process that still had it open.
        nothing = subprocess.DEVNULL
        streams: dict[str, Any] = {"stdin": nothing, "stdout": nothing, "stderr": None if tracing() else nothing}
        process = subprocess.Popen(background.command(_START), **streams, **background.process_options())
        threading.Thread(target=process.wait, name="hotloop-exchange", daemon=True).start()
    except (OSError, RuntimeError, background.Failed) as error:
        note(f"no exchange with the server: {error}")


def exchange_alone() -> None:
    """All that the other process does. It ends in time, however slowly a server answers."""
    if sys.platform != "win32":
        os.nice(10)
    watchdog = threading.Timer(_LONGEST_EXCHANGE, os._exit, [1])
    watchdog.daemon = True
    watchdog.start()
    try:
        given, taken = Client(named_server(), os.environ.get("HOTLOOP_TOKEN", "")).exchange(Database(), whole=False)
        note(f"the server got {given} new records, and gave {taken}")
    except ValueError as error:
        note(f"no exchange with the server: {error}")

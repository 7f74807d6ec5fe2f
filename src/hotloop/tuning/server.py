"""`hotloop serve`: a tuning database over HTTP, as a Flask application on Waitress."""

import hmac
import logging
import threading
from typing import Any

import flask
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from hotloop.cache.database import Database, Row
from hotloop.cache.tunings import LARGEST_MESSAGE, Tuning, decode, encode
from hotloop.errors import DatabaseError
from hotloop.runtime.client import ROUTE, messages

_PAGE = 500
_IDLE_SECONDS = 20


def application(database: Database, token: str) -> flask.Flask:
    database.verify()
    database.add([])
    # SQLite's own way of waiting is to poll, which lets one of many writers starve.
    app, turn = flask.Flask(__name__, static_folder=None), threading.Lock()

    def answer(tunings: list[Tuning], count: int) -> flask.Response:
        return flask.Response(
            encode(tunings, identity=database.note("identity"), count=count), 200, mimetype="application/json"
        )

    @app.before_request
    def require_token() -> None:
        given = flask.request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {token}".encode()):
            flask.abort(401, "the token is wrong or missing")

    @app.get(ROUTE)
    def give() -> flask.Response:
        after = flask.request.args.get("after", "0")
        if not (after.isascii() and after.isdigit() and len(after) < 19):
            flask.abort(400, "`after` must be the `count` of an earlier answer, or 0")
        with turn:
            part = next(messages(database.rows(int(after), _PAGE)), [])
            return answer([each.tuning for each in part], part[-1].serial if part else int(after))

    @app.post(ROUTE)
    def take() -> flask.Response:
        try:
            tunings, _ = decode(flask.request.get_data(), "the request")
        except DatabaseError as error:
            flask.abort(400, str(error))
        with turn:
            return answer([], database.add(Row(each, is_remote=True) for each in tunings))

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> flask.Response:
        challenge = {"WWW-Authenticate": "Bearer"} if error.code == 401 else {}
        return flask.Response(f"{error.description}\n", error.code, challenge, mimetype="text/plain")

    @app.errorhandler(DatabaseError)
    def fail(error: DatabaseError) -> flask.Response:
        app.logger.error("%s", error)
        return flask.Response("the server cannot use its database just now\n", 503, mimetype="text/plain")

    return app


def listening(database: Database, token: str, host: str, port: int) -> Any:
    """Return a server that has its socket, and is yet to `run`. It refuses a long request by its heading alone."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    limits: dict[str, Any] = {"max_request_body_size": LARGEST_MESSAGE + 1, "max_request_header_size": 1 << 14}
    app = application(database, token)
    return create_server(app, host=host, port=port, channel_timeout=_IDLE_SECONDS, ident="hotloop", **limits)

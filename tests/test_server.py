"""`hotloop serve` and its clients. Every server here is the test's own, on a free port of the loopback interface."""

import http.client
import itertools
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from oracle import random
from test_database import RECORDS
from test_tuning import command, double, fastest  # noqa: F401

import hotloop
from hotloop.cache import tunings
from hotloop.cache.database import Database, Row
from hotloop.runtime import client
from hotloop.runtime.client import ROUTE, Client

TOKEN = "a-token-for-these-tests"


@contextmanager
def serving(path):
    words = [sys.executable, "-m", "hotloop", "serve", "--port", "0", "--database", path]
    with subprocess.Popen(
        words, env=os.environ | {"HOTLOOP_TOKEN": TOKEN}, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            address = process.stdout.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            yield process, address
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(path := tmp_path_factory.mktemp("server") / "team.sqlite") as (_, address):
        yield address, Database(path)


def test_no_acknowledged_record_is_lost_with_32_writers_or_when_the_server_is_killed(tmp_path):
    acknowledged, enough = [], threading.Semaphore(0)

    def write(address, number, numbers):
        for k in numbers:
            record = RECORDS[0]._replace(sizes=[number, k])
            assert Client(address, TOKEN).send([record]) == 1
            acknowledged.append(record.identity)
            enough.release()

    with ThreadPoolExecutor(32) as pool, serving(path := tmp_path / "team.sqlite") as (process, address):
        for each in [pool.submit(write, address, number, range(3)) for number in range(32)]:
            each.result()
        writers = [pool.submit(write, address, number, itertools.count(3)) for number in range(32)]
        assert all(enough.acquire(timeout=60) for _ in range(32 * 5))
        process.kill()
    assert all("does not answer" in str(x.exception()) or "is damaged" in str(x.exception()) for x in writers)
    with serving(path) as (_, address):
        Client(address, TOKEN).exchange(Database(), whole=True)
    assert {each.tuning.identity for each in Database().rows()} >= set(acknowledged)


def ask(address, method, body=None, route=ROUTE, **headers):
    with closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=30)) as connection:
        headers = {"Authorization": f"Bearer {TOKEN}"} | {k.replace("_", "-"): x for k, x in headers.items()}
        connection.request(method, route, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_a_wrong_token_malformed_data_and_an_oversized_request_are_refused(server):
    (address, database), good = server, tunings.encode(RECORDS)
    before = database.rows()
    for token in ("", "Bearer ", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", "Bearer é"):
        for request in (("GET", None), ("POST", good)):
            assert ask(address, *request, Authorization=token) == (401, "the token is wrong or missing\n")
    for body, reason in [
        (b"\xff\x00", "the request is damaged"),
        (b"[]", "not an export"),
        (good.replace(b'"version": 1', b'"version": 9'), "format version 9"),
        (good.replace(b'"future":2', b'"future":"import os"'), "records[2].nests[0].changes.future must be an integer"),
    ]:
        status, text = ask(address, "POST", body)
        assert (status, reason in text) == (400, True)
    assert ask(address, "GET", route=f"{ROUTE}?after=-1")[0] == 400
    # No byte of the body is sent, so the heading alone was enough.
    status, text = ask(address, "POST", Content_Length=str(tunings.LARGEST_MESSAGE + 1))
    assert (status, "Too Large" in text, database.rows()) == (413, True, before)


def test_the_server_and_a_client_need_a_token(monkeypatch, server):
    for token in ("", "short"):
        monkeypatch.setenv("HOTLOOP_TOKEN", token)
        assert "a token is needed in HOTLOOP_TOKEN" in command("serve", "--port", 0, status=2)
    monkeypatch.setenv("HOTLOOP_TOKEN", TOKEN.upper())
    assert "status 401: the token is wrong" in command("db", "sync", server[0], status=2)
    assert "no server is named" in command("db", "sync", status=2)


def test_two_databases_meet_through_the_server_in_several_messages(server, tmp_path):
    connection, ours, theirs = Client(server[0], TOKEN), Database(), Database(tmp_path / "theirs.sqlite")
    records = [RECORDS[0]._replace(sizes=[k], nests=RECORDS[0].nests * 700) for k in range(4)]
    ours.add(Row(each, "name") for each in records)
    assert connection.exchange(ours, whole=False)[0] == 4
    connection.exchange(theirs, whole=False)
    assert [each[:3] for each in theirs.rows()[-4:]] == [(each, "", True) for each in records]
    theirs.add([Row(RECORDS[1])])
    assert [connection.exchange(each, whole=False) for each in (theirs, ours, ours)] == [(1, 0), (0, 1), (0, 0)]
    # A server that has lost its database gets ours again.
    server[1].path.unlink()
    server[1].add([])
    assert connection.exchange(ours, whole=False) == (4, 0)


@contextmanager
def stand_in(answer):
    """Give the address of a server that answers all requests alike, and a list of what they said."""
    heard = []

    def listen():
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                with connection, connection.makefile("rb") as file:
                    request = file.readline()
                    headers = http.client.parse_headers(file)
                    heard.append(request + bytes(headers) + file.read(int(headers.get("Content-Length", 0))))
                    connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", heard


def finish_exchanges():
    for each in threading.enumerate():
        if each.name == "hotloop-exchange":
            each.join()


def test_only_data_is_sent_and_only_to_a_server_that_is_named(monkeypatch):
    def secret_model(secret_input):
        return secret_input * 2 + 123456

    monkeypatch.setenv("HOTLOOP_TOKEN", TOKEN)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None), patch.setattr(socket, "socket", None)
        hotloop.jit(double).tune(random(100), seconds=60)
    with stand_in(b"HTTP/1.0 200 OK\r\n\r\n" + tunings.encode([], identity="x", count=0)) as (address, heard):
        monkeypatch.setenv("HOTLOOP_SERVER", address)
        hotloop.jit(secret_model).tune(random(5000), seconds=60)
        finish_exchanges()
    sent = [x for each in heard if each.startswith(b"POST") for x in tunings.decode(each.split(b"\n\n")[1], "it")[0]]
    assert {each.identity for each in sent} == {each.tuning.identity for each in Database().rows()}
    assert not any(word in each for each in heard for word in (b"secret", b"double", b"test_server", b".py"))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (b"", "does not answer"),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n\x1b[2J", r"status 302: \?\[2J"),
        (b"HTTP/1.0 200 OK\r\n\r\n<html>", "is damaged"),
        (b"HTTP/1.0 200 OK\r\n\r\n" + tunings.encode(RECORDS), "not that of `hotloop serve`"),
        (b"HTTP/1.0 200 OK\r\n\r\n" + b" " * (2 << 20), "more than 1048576 bytes"),
    ],
    ids=range(5),
)
def test_a_wrong_answer_is_an_error_and_stores_nothing(answer, message):
    with stand_in(answer) as (address, heard), pytest.raises(hotloop.DatabaseError, match=message):
        Client(address, TOKEN).exchange(Database(), whole=True)
    assert (len(heard), Database().rows()) == (1, [])


def test_a_program_ends_while_its_server_has_yet_to_answer(tmp_path):
    code = "import hotloop, numpy as np; print(hotloop.jit(lambda x: x + 1)(np.ones(2)))"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {"HOTLOOP_SERVER": address, "HOTLOOP_TOKEN": TOKEN, "HOTLOOP_DATABASE": str(tmp_path / "x")}
        result = subprocess.run([sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True)
        assert (result.stdout, result.stderr, result.returncode) == ("[2. 2.]\n", "", 0)
        listener.settimeout(60)
        with listener.accept()[0] as connection:
            assert connection.recv(1 << 16).startswith(b"GET /v1/tunings")
            # The client is still there, and waiting.
            connection.settimeout(0.05)
            with pytest.raises(TimeoutError):
                connection.recv(1)


def test_programs_that_tune_nothing_seldom_start_an_exchange(monkeypatch, tmp_path, server):
    started = []
    monkeypatch.setenv("HOTLOOP_DATABASE", str(tmp_path / "x"))
    monkeypatch.setenv("HOTLOOP_SERVER", server[0])
    monkeypatch.setattr(subprocess, "Popen", lambda *words, **_: started.append(words) or os.stat(""))
    with pytest.warns(RuntimeWarning, match="cannot use HOTLOOP_SERVER: a token is needed"):
        client.exchange_soon()
    monkeypatch.setenv("HOTLOOP_TOKEN", TOKEN)
    for at_once in (False, False, True):
        client.exchange_soon(at_once=at_once)
    assert len(started) == 2

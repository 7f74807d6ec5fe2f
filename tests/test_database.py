"""The tuning database as a file. The sample is never rewritten: each version must open for ever."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from test_export_format import SAMPLE

from hotloop.cache.database import Database, Row, Unavailable
from hotloop.cache.tunings import read_export
from hotloop.errors import DatabaseError

RECORDS = read_export(SAMPLE)


@pytest.fixture
def sample(tmp_path):
    return Database(shutil.copyfile(SAMPLE.with_name("database-1.sqlite"), tmp_path / "a résumé?#%20.sqlite"))


def test_the_sample_of_version_1_opens_and_takes_more(sample):
    sample.verify()
    names, remote = ["mix", "relax", ""], [False, False, True]
    assert sample.rows() == list(map(Row, RECORDS, names, remote, [1, 2, 3]))
    newer = RECORDS[0]._replace(time=RECORDS[0].time + 1, schedule={})
    assert sample.add(map(Row, [newer, newer, *RECORDS[:2]])) == 1
    assert sample.tunings_of(newer.program, newer.hardware) == [newer, RECORDS[0]]
    assert [each.name for each in sample.rows()] == [*names, ""]
    assert (sample.tunings_of(newer.program, RECORDS[2].hardware), sample.lenders(RECORDS[2].hardware)) == (
        [],
        RECORDS[2:],
    )


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


DAMAGES = {
    "format version 2, and this hotloop reads up to 1": lambda path: execute(path, "PRAGMA user_version = 2"),
    "another program's": lambda path: execute(path, "PRAGMA application_id = 0"),
    "not a database": lambda path: path.write_text("notes\n" * 100),
    "one byte": lambda path: path.write_text("x"),
    "malformed": lambda path: path.write_bytes(path.read_bytes()[:9000]),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_newer_or_damaged_database_is_refused_and_left_as_it_is(sample, message):
    DAMAGES[message](sample.path)
    before = sample.path.read_bytes()
    for action in (sample.verify, sample.rows, lambda: sample.add([Row(RECORDS[0]._replace(time=1.0))])):
        with pytest.raises(DatabaseError, match=message):
            action()
    assert sample.path.read_bytes() == before


def test_a_changed_record_is_noticed(sample):
    execute(sample.path, "UPDATE tunings SET record = replace(record, ':64', ':32')")
    with pytest.raises(DatabaseError, match="checksum"):
        sample.rows()


def test_reading_makes_no_file_and_a_lock_is_not_damage(tmp_path, sample):
    assert (Database(tmp_path / "new" / "x.sqlite").rows(), list(tmp_path.iterdir())) == ([], [sample.path])
    with closing(sqlite3.connect(sample.path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(Unavailable, match="locked"):
            Database(sample.path, patience=0).rows()


def test_many_processes_make_and_write_one_database(tmp_path):
    code = (
        "import sys, pathlib; from hotloop.cache import database as d, tunings\n"
        "record = tunings.read_export(pathlib.Path(sys.argv[1]))[0]; print(flush=True); input()\n"
        "for k in range(10):\n"
        "    d.Database(pathlib.Path(sys.argv[2])).add([d.Row(record._replace(sizes=[int(sys.argv[3]), k]))])"
    )
    path, pipe = tmp_path / "x.sqlite", subprocess.PIPE
    writers = [
        subprocess.Popen([sys.executable, "-c", code, SAMPLE, path, str(k)], 0, None, pipe, pipe) for k in range(4)
    ]
    for step in (lambda x: x.stdout.readline(), lambda x: x.stdin.write(b"\n"), lambda x: x.communicate()):
        list(map(step, writers))
    assert sorted(x.tuning.sizes for x in Database(path).rows()) == [[a, b] for a in range(4) for b in range(10)]

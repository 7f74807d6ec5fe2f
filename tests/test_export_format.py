"""The file that `hotloop db export` writes. The sample is never rewritten: each version must open for ever."""

import json
import re
from pathlib import Path

import pytest

from hotloop.cache import tunings
from hotloop.errors import DatabaseError

SAMPLE = Path(__file__).with_name("formats") / "export-1.json"


def test_the_sample_of_version_1_opens_and_is_written_back_as_it_was():
    first, second, later = found = tunings.read_export(SAMPLE)
    assert (first.identity, first.sizes, first.schedule["loop2.tile"]) == (
        "02aa2ca527755a8515ecedd6d91fb5b3",
        [1024] * 2,
        64,
    )
    assert (second.schedule, second.gain, second.nests[0].features["outer_passes"]) == ({}, 1, 10)
    # Decisions and features that this compiler does not know are kept.
    assert (later.nests[0].changes["future"], later.nests[0].features["future_feature"]) == (2, 3)
    assert json.loads(tunings.encode(found)) == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_that_an_editor_has_saved_is_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=2).replace(".0,", ",")
    (path := tmp_path / "résumé 1.json").write_text(text + "\n\n", encoding, newline="\r\n")
    assert [each.identity for each in tunings.read_export(path)] == [x.identity for x in tunings.read_export(SAMPLE)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format version 2, and this hotloop reads up to 1"),
        ('"version": 1', '"version": true', "no valid format version"),
        ("hotloop tunings", "other", "not an export"),
        ("\n]}", "", "is damaged"),
        ('"records": [', '"records": ' + "[" * 100_000, "is damaged"),
        ('"loop2.tile":64', '"loop2.tile":"64"', "records[0].schedule.loop2.tile must be an integer"),
        ('"loop2.tile"', '"def f(): pass"', "a name in records[0].schedule must be"),
        ('"depth":2.0', '"depth":NaN', "records[0].nests[0].features.depth must be a number"),
        ('"timed":', '"source":"x","timed":', "records[0] must be an object with exactly the fields"),
        ('"AMD"', '"\\u001b[2J"', "records[0].hardware.vendor must be"),
    ],
    ids=lambda each: each[:20],
)
def test_a_newer_or_damaged_export_is_refused_and_never_overwritten(tmp_path, old, new, message):
    (path := tmp_path / "x.json").write_text(text := SAMPLE.read_text().replace(old, new, 1))
    for action in (tunings.read_export, lambda path: tunings.write_export(path, [])):
        with pytest.raises(DatabaseError, match=re.escape(message)):
            action(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == (text, [path])

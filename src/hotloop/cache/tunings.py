"""What one run of `tune` found, as plain data, and the JSON in which that is exported and sent.

This format must open for ever. Its fields are fixed by `VERSION`. The names of features and of decisions are not: a
compiler keeps those that it does not know, and uses those that it does.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hotloop.cache.keys import checksum
from hotloop.errors import DatabaseError

FORMAT, VERSION = "hotloop tunings", 1
# Of nests, sizes, features or decisions.
MOST_ITEMS = 4096
# Of an exported file, and of one request to a server or its answer.
LARGEST_FILE, LARGEST_MESSAGE = 1 << 28, 1 << 20
# How near the hardware of a record is to ours, nearest first.
LEVELS = ("device", "architecture", "vendor")
LAST_TIME = 10**11
# A record that timed fewer schedules may have missed those that the background search would find.
THOROUGH = 8


class Hardware(NamedTuple):
    """`backend` is "cpu", or a device's dialect and style. `threads` are those of a call, or a device's units."""

    backend: str
    vendor: str
    architecture: str
    device: str
    threads: int

    def level_of(self, other: "Hardware") -> int | None:
        """Return a position in `LEVELS`, or None if the two have too little in common."""
        return next((level for level, fields in enumerate((5, 3, 2)) if self[:fields] == other[:fields]), None)


class TunedNest(NamedTuple):
    """`changes` has, by their kinds, the decisions that are not greedy. If they were borrowed, there is a distance."""

    features: dict[str, float]
    changes: dict[str, int]
    distance: float | None


class Tuning(NamedTuple):
    hardware: Hardware
    # A digest of the normalized program, and the integers on which the counts of its loops depend.
    program: str
    sizes: list[int]
    # The decisions that are not greedy, by the names that a saved schedule has.
    schedule: dict[str, int]
    nests: list[TunedNest]
    seconds: float
    greedy_seconds: float
    # How many schedules were timed, and when, in seconds since 1970.
    timed: int
    time: float

    @property
    def identity(self) -> str:
        return checksum(self.text().encode())[:32]

    @property
    def gain(self) -> float:
        return self.greedy_seconds / self.seconds

    def data(self) -> dict[str, Any]:
        return self._asdict() | {"hardware": self.hardware._asdict(), "nests": [x._asdict() for x in self.nests]}

    def text(self) -> str:
        return json.dumps(self.data(), separators=(",", ":"), sort_keys=True)


# It takes a value and where that is, and returns the value or raises DatabaseError.
_Reader = Callable[[Any, str], Any]


def _require(holds: object, where: str, what: str) -> None:
    if not holds:
        raise DatabaseError(f"{where} must be {what}")


def _text(pattern: str, what: str) -> _Reader:
    def read(value: Any, where: str) -> Any:
        _require(type(value) is str and re.fullmatch(pattern, value), where, what)
        return value

    return read


def _number(kind: type, low: float, high: float) -> _Reader:
    def read(value: Any, where: str) -> Any:
        what = "an integer" if kind is int else "a number"
        _require(type(value) in (int, kind) and low <= value <= high, where, f"{what} from {low:g} to {high:g}")
        return kind(value)

    return read


def _list(item: _Reader) -> _Reader:
    def read(value: Any, where: str) -> Any:
        _require(type(value) is list and len(value) <= MOST_ITEMS, where, f"a list of at most {MOST_ITEMS} items")
        return [item(each, f"{where}[{k}]") for k, each in enumerate(value)]

    return read


def _named(item: _Reader) -> _Reader:
    def read(value: Any, where: str) -> Any:
        _require(type(value) is dict and len(value) <= MOST_ITEMS, where, f"an object of at most {MOST_ITEMS} names")
        return {_NAME(name, f"a name in {where}"): item(each, f"{where}.{name}") for name, each in value.items()}

    return read


def _record(kind: Any, *items: _Reader) -> _Reader:
    def read(value: Any, where: str) -> Any:
        is_whole = type(value) is dict and value.keys() == set(kind._fields)
        _require(is_whole, where, f"an object with exactly the fields {', '.join(kind._fields)}")
        return kind(*(item(value[name], f"{where}.{name}") for name, item in zip(kind._fields, items, strict=True)))

    return read


_NAME = _text(r"[a-z][a-z0-9_.]{0,47}", "up to 48 small letters, digits, dots and underscores")
_LABEL = _text(r"[ -~]{1,128}", "1 to 128 printable ASCII characters")
_INTEGER, _COUNT = _number(int, -(2**63), 2**64), _number(int, 0, 2**31)
_AMOUNT, _SECONDS = _number(float, 0, 1e100), _number(float, 1e-12, 1e9)
read_tuning = _record(
    Tuning,
    _record(Hardware, _LABEL, _LABEL, _LABEL, _LABEL, _COUNT),
    _text("[0-9a-f]{32}", "32 hexadecimal digits"),
    _list(_INTEGER),
    _named(_INTEGER),
    _list(_record(TunedNest, _named(_AMOUNT), _named(_INTEGER), lambda x, at: None if x is None else _AMOUNT(x, at))),
    _SECONDS,
    _SECONDS,
    _COUNT,
    _number(float, 0, LAST_TIME),
)


def label(text: str) -> str:
    """Return what a driver calls something, as a record can hold it."""
    return re.sub("[^ -~]", "?", " ".join(text.split()))[:128] or "unknown"


def encode(tunings: Iterable[Tuning], **more: object) -> bytes:
    """Each record has a line of its own. `more` is what a server adds."""
    heading = json.dumps({"format": FORMAT, "version": VERSION, **more})[:-1]
    records = ",\n".join(each.text() for each in tunings)
    return f'{heading}, "records": [\n{records}\n]}}\n'.encode()


def decode(data: bytes, source: str) -> tuple[list[Tuning], dict[str, Any]]:
    """Return the records, and the whole document. `source` names it in an error."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DatabaseError(f"{source} is damaged, or is not an export of hotloop's tunings: {error}") from None
    if type(document) is not dict or document.get("format") != FORMAT:
        raise DatabaseError(f'{source} is not an export of hotloop\'s tunings: it lacks "format": "{FORMAT}"')
    require_known(document.get("version"), VERSION, source)
    try:
        _require(type(document.get("records")) is list, "records", "a list")
        return [read_tuning(each, f"records[{k}]") for k, each in enumerate(document["records"])], document
    except DatabaseError as error:
        raise DatabaseError(f"{source} is damaged: {error}") from None


def require_known(version: object, newest: int, source: object) -> None:
    if type(version) is not int or not 1 <= version < 2**31:
        raise DatabaseError(f"{source} is damaged: it has no valid format version")
    if version > newest:
        raise DatabaseError(f"{source} has format version {version}, and this hotloop reads up to {newest}: upgrade it")


def read_export(path: Path) -> list[Tuning]:
    with open(path, "rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if data.startswith(b"SQLite format 3"):
        raise DatabaseError(f"{path} is a database, not an exported file: `hotloop db merge` reads those")
    if len(data) > LARGEST_FILE:
        raise DatabaseError(f"{path} is larger than the {LARGEST_FILE >> 20} MiB that an exported file may have")
    return decode(data, str(path))[0]


def write_export(path: Path, tunings: Iterable[Tuning]) -> None:
    """Only a sound export is ever replaced, and that in one step."""
    if path.exists() and not path.is_file():
        raise DatabaseError(f"{path} is not an ordinary file")
    if path.exists() and path.stat().st_size:
        try:
            read_export(path)
        except DatabaseError as error:
            raise DatabaseError(f"not overwriting a file: {error}") from None
    target = os.path.realpath(path)
    partial = Path(f"{target}.{os.getpid()}.partial")
    try:
        partial.write_bytes(encode(tunings))
        os.replace(partial, target)
    except OSError as error:
        raise DatabaseError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)

"""The cache folder: a subfolder for each cache, and in it a file for each entry.

An entry is a checksum of the rest, the key as a line of JSON, and the value. It is written under
another name and then renamed, so a reader needs no lock. No failure of the disk reaches the caller.
"""

import os
import re
import stat
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hotloop.cache.keys import checksum
from hotloop.cache.locking import holding, open_file
from hotloop.cache.places import named_by, users_folder
from hotloop.diagnostics import note
from hotloop.signals import uninterrupted

DEFAULT_LIMIT = 1 << 30
# A process that is stopped, or cut off from a network disk, keeps its lock.
LONGEST_WAIT = 30.0
_ENTRY, _PARTIAL = ".entry", ".partial"
_OURS = re.compile(r"[0-9a-f]{64}(\.entry|\w*\.partial)")
_CHECKSUM_BYTES = 64
# The length of this file is at least the number of blocks in use. Appending to it needs no lock.
_TALLY, _BLOCK = "hotloop.tally", 4096
_ABANDONED_AFTER = 3600
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


class Entry(NamedTuple):
    """The key of a damaged entry is empty."""

    cache: str
    key: tuple[str, ...]
    size: int
    used: float


def folder() -> Path:
    return named_by("HOTLOOP_CACHE_DIR") or users_folder("cache")


def shared_folder() -> Path | None:
    return named_by("HOTLOOP_SHARED_CACHE_DIR")


def parse_size(text: str, what: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    if not match:
        raise ValueError(f"{what} must be a size such as 500M or 2G, not {text!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def limit() -> int:
    setting = os.environ.get("HOTLOOP_CACHE_SIZE", "").strip()
    return parse_size(setting, "HOTLOOP_CACHE_SIZE") if setting else DEFAULT_LIMIT


def _heading(key: Sequence[Hashable]) -> bytes:
    import json

    return json.dumps(key).encode() + b"\n"


def _path(root: Path, cache: str, key: Sequence[Hashable]) -> Path:
    return root / cache / (checksum(_heading(key)) + _ENTRY)


def _contents(path: Path, *, private: bool) -> bytes | None:
    """Return an entry without its checksum. It holds machine code, so who could have written it matters."""
    try:
        with open_file(path, "r") as file:
            status = os.fstat(file.fileno())
            data = file.read() if stat.S_ISREG(status.st_mode) else b""
    except OSError:
        return None
    if hasattr(os, "geteuid"):
        strangers = stat.S_IWOTH | stat.S_IWGRP * private
        if status.st_mode & strangers or (private and status.st_uid != os.geteuid()):
            note(f"ignoring {path}, which another user can write")
            return None
    if data[:_CHECKSUM_BYTES] != checksum(data[_CHECKSUM_BYTES:]).encode():
        note(f"ignoring {path}, which is damaged")
        return None
    return data[_CHECKSUM_BYTES:]


def read(cache: str, key: Sequence[Hashable]) -> Iterator[bytes]:
    """Yield the value in the user's own folder, and then that in the shared one."""
    heading = _heading(key)
    for root, private in ((folder() if limit() else None, True), (shared_folder(), False)):
        if root is not None:
            path = _path(root, cache, key)
            data = _contents(path, private=private)
            if data and data.startswith(heading):
                if private:
                    with suppress(OSError):
                        os.utime(path)
                yield data[len(heading) :]


def _make_folders(cache: str) -> Path:
    root = folder()
    for each in (root, root / cache):
        each.mkdir(0o700, parents=True, exist_ok=True)
    return root


def write(cache: str, key: Sequence[Hashable], value: bytes) -> None:
    import tempfile

    data, most = _heading(key) + value, limit()
    blocks = _blocks(_CHECKSUM_BYTES + len(data))
    if blocks * _BLOCK > most:
        return
    try:
        root = _make_folders(cache)
        path = _path(root, cache, key)
        with open_file(root / _TALLY, "a") as tally:
            tally.write(bytes(blocks))
            counted = tally.tell()
        # An empty tally may have been lost.
        if counted * _BLOCK > most or counted == blocks:
            # Some room is left, so that the folder is not listed for every write.
            prune(most * 7 // 8 - blocks * _BLOCK, reserve=blocks)
        with uninterrupted():
            descriptor, partial = tempfile.mkstemp(_PARTIAL, path.stem, path.parent)
            try:
                with open(descriptor, "wb") as file:
                    file.write(checksum(data).encode() + data)
                os.replace(partial, path)
            except BaseException:
                _delete(Path(partial))
                raise
    except OSError as error:
        note(f"cannot write to the cache: {error}")


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _delete(path: Path) -> bool:
    with suppress(OSError):
        path.unlink()
        return True
    return False


def remove(cache: str, key: Sequence[Hashable]) -> None:
    _delete(_path(folder(), cache, key))


@contextmanager
def locked(cache: str, key: Sequence[Hashable]) -> Iterator[None]:
    """Keep other processes from building the same entry. Going on without the lock only repeats their work."""
    with ExitStack() as stack:
        if limit():
            try:
                # Lock files cannot be deleted safely, so the keys share a fixed number of them.
                path = _path(_make_folders(cache), cache, key)
                stack.enter_context(holding(path.with_name(f"{path.name[:2]}.lock"), LONGEST_WAIT))
            except OSError as error:
                note(f"going on without the cache's lock: {error}")
        yield


def _files(cache: str = "*") -> list[tuple[Path, os.stat_result]]:
    """Return only what hotloop wrote, least recently used first. The folder may hold other files of the user's."""
    found = []
    with suppress(OSError):
        for path in folder().glob(f"{cache}/*"):
            if _OURS.fullmatch(path.name):
                with suppress(OSError):
                    found.append((path, path.lstat()))
    return sorted(found, key=lambda each: each[1].st_mtime_ns)


def entries(cache: str = "*") -> list[Entry]:
    import json

    def key_of(path: Path) -> tuple[str, ...]:
        data = _contents(path, private=True)
        return tuple(json.loads(data.partition(b"\n")[0])) if data else ()

    files = (each for each in _files(cache) if each[0].suffix == _ENTRY)
    return [Entry(path.parent.name, key_of(path), status.st_size, status.st_mtime) for path, status in files]


def prune(size: int, *, unused_for: float = float("inf"), reserve: int = 0) -> tuple[int, int]:
    """Delete the least recently used entries until the rest fit `size`. Return how many went, and their bytes."""
    files, now, deleted = _files(), time.time(), []
    blocks = sum(_blocks(status.st_size) for _, status in files)
    for path, status in files:
        lifetime = _ABANDONED_AFTER if path.suffix == _PARTIAL else unused_for
        if (blocks * _BLOCK > size or size <= 0 or now - status.st_mtime > lifetime) and _delete(path):
            blocks -= _blocks(status.st_size)
            deleted.append(status.st_size)
    with suppress(OSError), open_file(folder() / _TALLY, "a") as tally:
        tally.truncate(blocks + reserve)
    return len(deleted), sum(deleted)

"""Names for generated code in Linux `perf`, which looks them up in /tmp/perf-PID.map."""

import os
import struct
import warnings
from collections.abc import Iterator

from hotloop.errors import printable
from hotloop.signals import uninterrupted

_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_SYMBOL_TABLE, _FUNCTION = 2, 2
# What this process has written. A forked child has the same code, and a map of its own.
_lines: dict[str, None] = {}


def map_path() -> str:
    return f"/tmp/perf-{os.getpid()}.map"


def _functions(image: bytes) -> Iterator[tuple[str, int, int]]:
    """Yield the name, the offset and the size of each function in an ELF object."""
    (table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    sections = list(_SECTION.iter_unpack(image[table : table + count * _SECTION.size]))
    for _, kind, _, _, start, size, names, *_ in sections:
        for name, info, _, _, offset, length in _SYMBOL.iter_unpack(
            image[start : start + size * (kind == _SYMBOL_TABLE)]
        ):
            if info & 15 == _FUNCTION and length:
                first = sections[names][4] + name
                yield image[first : image.index(0, first)].decode(), offset, length


def name_code(kernel: str, image: bytes, entry: int) -> None:
    """`entry` is the address at which that function of the image has been loaded."""
    if not image.startswith(b"\x7fELF"):
        return
    functions, label = list(_functions(image)), printable(kernel)
    base = entry - next(offset for name, offset, _ in functions if name == "entry")
    lines = [f"{base + offset:x} {size:x} hotloop {label} [{name}]\n" for name, offset, size in functions]
    if new := [each for each in lines if each not in _lines]:
        _lines.update(dict.fromkeys(new))
        _append(new)


@uninterrupted()
def _append(lines: list[str]) -> None:
    """The folder is everybody's, so the name may be another user's file, or a link to one of this user's."""
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(map_path(), flags, 0o600), "w", encoding="utf-8") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_nlink > 1:
                raise PermissionError(f"{map_path()} is not this user's own")
            file.write("".join(lines))
    except OSError as error:
        warnings.warn(f"HOTLOOP_PERF_MAP: the map cannot be written: {error}", stacklevel=1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _append(list(_lines)) if _lines else None)

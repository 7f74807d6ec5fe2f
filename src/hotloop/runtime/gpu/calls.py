"""The functions that the host's part of a program calls: launches, and what keeps both copies of an array in step."""

import weakref
from typing import Any

import numpy as np

from hotloop.backends.llvm.abi import Memory
from hotloop.runtime.gpu.arrays import DeviceArray, copied_to
from hotloop.runtime.gpu.contexts import Block, Launch
from hotloop.runtime.gpu.mirrors import Array, Mirror, download_into, span_of
from hotloop.runtime.gpu.sessions import Record, Session, is_owned, local

READS, WRITES = "r", "w"


def _session() -> Session:
    assert local.session
    return local.session


def _data(record: int) -> int:
    return int(Record.from_address(record)[Memory.DATA])


def _mirrors(session: Session, records: tuple[int, ...]) -> list[Mirror]:
    """Finding one may merge others, so each is looked up again. A join may hold no memory on some paths."""
    count = len(session.arrays) + len(session.owned)
    found = [session.find(each) for each in records]
    if len(session.arrays) + len(session.owned) > count:
        found = [session.find(each) for each in records]
    return [each or Mirror(session.context, 0, 0) for each in found]


def launch(kernel: Launch, uses: str, groups: int, *values: int) -> None:
    """`values` has a record for each of the `uses`, then the bytes of each that are sure to be written, then words."""
    session, count = _session(), len(uses)
    records, words = values[:count], list(values[2 * count :])
    mirrors = _mirrors(session, records)
    # What another of the memories reads must be there.
    filled = [n if mirrors.count(x) == 1 else -1 for x, n in zip(mirrors, values[count:], strict=False)]
    blocks = list(map(Mirror.to_device, mirrors, filled))
    words += [_data(record) - x.start + y.offset for record, x, y in zip(records, mirrors, blocks, strict=True)]
    session.context.launch(kernel, groups, blocks, words)
    for record, mirror, use in zip(records, mirrors, uses, strict=True):
        if use == WRITES:
            session.mark_written(record, mirror)


def launch_share(kernel: Launch, uses: str, number: int, ranks: tuple[int, ...], *values: int) -> None:
    """Launch on one of several devices, with copies of its own that come from the host and go back there.

    `values` has the groups, the records, a view of each memory whose rank is not negative, and the words.
    """
    session, count = _session(), len(uses)
    context, records, rest = session.contexts[number], values[1 : count + 1], list(values[count + 1 :])
    blocks, offsets = [], []
    for record, mirror, use, rank in zip(records, _mirrors(session, records), uses, ranks, strict=True):
        mirror.to_host()
        size, offset, *layout = [1, mirror.start - _data(record), mirror.size, 1] if rank < 0 else rest[: 2 * rank + 2]
        del rest[: 2 * rank + 2]
        view = _view(_data(record) + offset, size, layout)
        start, reach = span_of(view)
        blocks.append(context.block(reach))
        offsets.append(_data(record) - start)
        is_fresh = mirror.on_device and mirror.block is None
        if not is_fresh:
            context.upload(blocks[-1], 0, start, reach)
        # A fresh array with no view is scratch.
        if use == WRITES and (rank >= 0 or not is_fresh):
            session.pending.append(lambda x=mirror, y=view, z=blocks[-1]: _take_back(x, y, z))  # type: ignore[misc]
    context.launch(kernel, values[0], blocks, rest + offsets)
    if number == len(session.contexts) - 1:
        session.gather()


def _view(address: int, size: int, layout: list[int]) -> Array:
    class Interface:
        rank = len(layout) // 2
        __array_interface__ = {  # noqa: RUF012
            "version": 3,
            "data": (address, False),
            "typestr": f"<u{size}",
            "shape": tuple(layout[:rank]),
            "strides": tuple(layout[rank:]),
        }

    return np.asarray(Interface())


def _take_back(mirror: Mirror, view: Array, block: Block) -> None:
    download_into(view, block, 0)
    mirror.on_device = False


def fresh(record: int, size: int) -> None:
    _session().add_fresh(record, size)


def fetch(uses: str, *records: int) -> None:
    """Have these memories up to date on the host, which is about to use them."""
    for mirror, use in zip(_mirrors(_session(), records), uses, strict=True):
        mirror.to_host()
        mirror.on_device &= use == READS


def lend(*records: int) -> None:
    """Python is about to run, and is given these memories."""
    session = _session()
    fetch(WRITES * len(records), *records)
    session.lent.update(records)
    session.give_back()


def read(size: int, record: int, offset: int) -> None:
    _mirrors(_session(), (record,))[0].read(_data(record) + offset, size)


def wrote(size: int, record: int, offset: int) -> None:
    _mirrors(_session(), (record,))[0].wrote(_data(record) + offset, size)


def deliver(array: Array, record: int) -> Any:
    """Return a result as the caller gets it: on the device if any input was, unless it is a NumPy input itself."""
    session, fields = _session(), Record.from_address(record)
    if (given := session.given.get(id(array))) is not None:
        return given
    is_private, (mirror,) = is_owned(fields) and record not in session.lent, _mirrors(session, (record,))
    if not session.given or not (mirror.resides or fields[Memory.REFERENCES]):
        mirror.to_host()
        session.lent.add(record)
        return array
    if session.delivered is None:
        session.delivered = weakref.WeakValueDictionary()
    result = session.delivered.get(id(array))
    if result is None and (mirror.resides or is_private):
        mirror.resides = True
        result = session.delivered[id(array)] = DeviceArray(array, mirror)
    elif result is None:
        mirror.to_host()
        result = copied_to(array, session.context)
    return result

"""The native allocator, which keeps freed buffers for reuse, and makes NumPy arrays of its memory.

A fresh buffer costs a page fault for every page. Results own their data through NumPy's allocator
handler, so they come back here when the user drops them. A small buffer first waits on a shelf of
the thread that freed it, in whose caches it still is. Large buffers for which the pool has no room wait in an
overflow, but only for a second, and only in a program that keeps asking for them.
"""

from enum import IntEnum

from hotloop.backends.llvm.abi import Memory
from hotloop.backends.llvm.text import Module
from hotloop.runtime import layouts
from hotloop.runtime.words import Routine, Variable, Word, state

POOL_BYTES = 256 << 20
_POOL_BUFFERS = 64
# The C library recycles anything smaller well enough.
_SMALLEST_POOLED = 16 << 10
_SMALLEST_IN_HUGE_PAGES = 4 << 20
# The bytes from a memory's record to its data.
RECORD = 64
_SHELVES, _SHELF_BYTES = 32, 2 << 20
# From this size on, the C library always takes fresh pages.
_SMALLEST_IN_OVERFLOW = 32 << 20
_HUGE_PAGE = 2 << 20
_OVERFLOW_MILLISECONDS = 1000


class Pool(IntEnum):
    LOCK = 0
    COUNT = 1
    BYTES = 2
    COLOUR = 3
    # Of the overflow: when it was last offered a buffer, whether one was wanted soon after, and whether it is watched.
    OFFERED = 4
    IS_WANTED = 5
    IS_WATCHED = 6
    # From the least to the most recently freed.
    BUFFERS = 7


# The shelves and the overflow follow the pool, and are like it. No two share a cache line.
_WORDS_OF_EACH = (Pool.BUFFERS + _POOL_BUFFERS + 15) // 16 * 16
POOL_WORDS = _WORDS_OF_EACH * (2 + _SHELVES)


class Objects(IntEnum):
    """Python objects that the native code needs."""

    ARRAY_TYPE = 0
    BYTE_DTYPE = 1
    HANDLER = 2


def define(module: Module) -> None:
    """The host defines `thread_number()`, `start_thread(function, word)` and `drop_object(object)`."""
    for each in (_take, _reuse, _keep, _overflow, _empty_pools, _fresh_block, _allocate, _give_back, _references):
        each(module)


def define_arrays(module: Module) -> None:
    """Define what only a host with NumPy needs."""
    for each in (_handler, _adopt, _wrap, _box_array):
        each(module)


def _pool(code: Routine) -> Word:
    return code.address(state(code.module, "buffer_pool", POOL_WORDS))


def overflow_of(code: Routine) -> Word:
    return _pool(code) + (1 + _SHELVES) * 8 * _WORDS_OF_EACH


def _first_place(code: Routine, size: Word) -> Word:
    """Return this thread's shelf, or the pool if buffers of that size go straight there."""
    shelf = code.run("@thread_number") * 0x61C8864680B583EB // (2**64 // _SHELVES) + 1
    return _pool(code) + shelf * (size < _SHELF_BYTES // 2 + 1) * (8 * _WORDS_OF_EACH)


def _lock(code: Routine, pool: Word) -> None:
    with code.forever() as done:
        code.branch(pool.atomic(Pool.LOCK, "xchg", 1).equals(0).truth, done)
        code.yield_processor()


def _take(module: Module) -> None:
    code = Routine(module, "take_from_pool", 2)
    pool, position = code.parameters
    place = pool + (position + Pool.BUFFERS) * 8
    record = place[0]
    pool[Pool.COUNT] = pool[Pool.COUNT] - 1
    pool[Pool.BYTES] = pool[Pool.BYTES] - record[Memory.CAPACITY]
    code.run("memmove", place, place + 8, (pool[Pool.COUNT] - position) * 8)
    code.end(record)


def _reuse(module: Module) -> None:
    """reuse(pool, size) gives the most recently freed buffer that fits, or 0."""
    code = Routine(module, "reuse", 2)
    (pool, size), record = code.parameters, Variable(code, 0)
    _lock(code, pool)
    position = Variable(code, pool[Pool.COUNT])
    with code.forever() as done:
        position.set(position.get() - 1)
        code.branch((position.get() < 0).truth, done)
        spare = pool[position.get() + Pool.BUFFERS][Memory.CAPACITY] - size
        with code.given((spare > -1) & (spare < size // 4)):
            record.set(code.run("@take_from_pool", pool, position.get()))
            code.leave(f"br label %{done}")
    pool.publish(Pool.LOCK, 0)
    code.end(record.get())


def _keep(module: Module) -> None:
    """keep(pool, record) makes room by moving the oldest buffers from a shelf to the pool, or out of the pool."""
    code = Routine(module, "keep", 2)
    pool, record = code.parameters
    size, is_shelf = record[Memory.CAPACITY], pool.differs(_pool(code))
    room = is_shelf * (_SHELF_BYTES - POOL_BYTES) + POOL_BYTES
    _lock(code, pool)
    with code.forever() as done:
        code.branch(((pool[Pool.COUNT] < _POOL_BUFFERS) & (pool[Pool.BYTES] + size < room + 1)).truth, done)
        oldest = code.run("@take_from_pool", pool, 0)
        code.either(
            is_shelf.truth,
            lambda: code.run("@keep", _pool(code), oldest),
            lambda: code.run("@overflow", oldest),
        )
    _append(pool, record)
    pool.publish(Pool.LOCK, 0)
    code.end()


def _append(pool: Word, record: Word) -> None:
    pool[pool[Pool.COUNT] + Pool.BUFFERS] = record
    pool[Pool.COUNT], pool[Pool.BYTES] = pool[Pool.COUNT] + 1, pool[Pool.BYTES] + record[Memory.CAPACITY]


def _is_recent(code: Routine, time: Word) -> Word:
    """The clock may have been set back."""
    waited = code.now() - time
    return (waited > -1) & (waited < _OVERFLOW_MILLISECONDS * 10**6)


def _overflow(module: Module) -> None:
    """overflow(record) takes a buffer for which the pool has no room, and reclaim(size) gives one that fits, or 0.

    All are freed when none fits, so they never add to the most memory that kernels hold at once.
    """
    code = Routine(module, "overflow", 1)
    (record,), pool = code.parameters, overflow_of(code)
    with code.given(record[Memory.CAPACITY] > _SMALLEST_IN_OVERFLOW):
        _lock(code, pool)
        pool[Pool.OFFERED] = code.now()
        with code.given(pool[Pool.IS_WANTED] & (pool[Pool.COUNT] < _POOL_BUFFERS)):
            if madvise_free := {"linux": 8, "darwin": 5}.get(module.system):
                # The system may take these pages if it runs short. Until then they stay, and cost no faults.
                first = (record[Memory.DATA] + _HUGE_PAGE) & -_HUGE_PAGE
                code.run("madvise", first, (record[Memory.CAPACITY] - _HUGE_PAGE) & -_HUGE_PAGE, madvise_free, bits=32)
            _append(pool, record)
            with code.given(pool.atomic(Pool.IS_WATCHED, "xchg", 1).equals(0)):
                code.run("@start_thread", code.address("@watch_overflow"), 0)
            pool.publish(Pool.LOCK, 0)
            code.give(0)
        pool.publish(Pool.LOCK, 0)
    code.end(code.run("free", record[Memory.BLOCK]))

    code = Routine(module, "reclaim", 1)
    pool = overflow_of(code)
    record = code.run("@reuse", pool, *code.parameters)
    code.give_if(record, record)
    code.run("@empty_pool", pool)
    pool.publish(Pool.IS_WANTED, _is_recent(code, pool.watch(Pool.OFFERED)))
    code.end()

    code = Routine(module, "watch_overflow", 1)
    pool = overflow_of(code)
    with code.forever() as done:
        code.sleep(_OVERFLOW_MILLISECONDS // 10)
        code.branch(_is_recent(code, pool.watch(Pool.OFFERED)).equals(0).truth, done)
    # A buffer that comes after this starts another thread.
    pool.atomic(Pool.IS_WATCHED, "xchg", 0)
    code.end(code.run("@empty_pool", pool))


def _empty_pools(module: Module) -> None:
    code = Routine(module, "empty_pool", 1)
    (pool,) = code.parameters
    _lock(code, pool)
    with code.each(0, pool[Pool.COUNT]):
        code.run("free", code.run("@take_from_pool", pool, 0)[Memory.BLOCK])
    pool.publish(Pool.LOCK, 0)
    code.end()

    code = Routine(module, "empty_pools", 0)
    with code.each(0, 2 + _SHELVES) as number:
        code.run("@empty_pool", _pool(code) + number * (8 * _WORDS_OF_EACH))
    code.end()


def _fresh_block(module: Module) -> None:
    """fresh_block(size) is `malloc`, but all the kept buffers are freed before it fails."""
    code = Routine(module, "fresh_block", 1)
    block = code.run("malloc", *code.parameters)
    code.give_if(block, block)
    code.run("@empty_pools")
    code.end(code.run("malloc", *code.parameters))


def _allocate(module: Module) -> None:
    code = Routine(module, "allocate", 1)
    (size,) = code.parameters
    record, shift = Variable(code, 0), Variable(code, 0)
    code.give_if((size < 0) | (size > 2**60), 0)
    with code.given(size > _SMALLEST_POOLED):
        record.set(code.run("@reuse", _first_place(code, size), size))
        with code.given(record.get().equals(0)):
            record.set(code.run("@reuse", _pool(code), size))
            # Large blocks all start at one place in a page, and would compete for the same cache sets.
            shift.set(_pool(code).atomic(Pool.COLOUR, "add", 320) % 4096)
    with code.given(record.get().equals(0) & (size > _SMALLEST_IN_OVERFLOW)):
        record.set(code.run("@reclaim", size))
    with code.given(record.get().equals(0)):
        block = code.run("@fresh_block", size + shift.get() + 2 * RECORD)
        code.give_if(block.equals(0), 0)
        fresh = (block + shift.get() + (RECORD - 1)) & -RECORD
        fresh[Memory.DATA], fresh[Memory.CAPACITY], fresh[Memory.BLOCK] = fresh + RECORD, size, block
        record.set(fresh)
        if module.system == "linux":
            with code.given(size > _SMALLEST_IN_HUGE_PAGES):
                madvise_hugepage = 14
                code.run("madvise", block & -4096, size, madvise_hugepage, bits=32)
    result = record.get()
    result[Memory.REFERENCES], result[Memory.OBJECT], result[Memory.OBJECT_IS_FLAT] = 1, 0, 0
    code.end(result)


def _give_back(module: Module) -> None:
    code = Routine(module, "give_back", 1)
    (record,) = code.parameters
    size = record[Memory.CAPACITY]
    with code.given(size < 0):
        code.run("@drop_object", record[Memory.OBJECT])
    with code.given((size < _SMALLEST_POOLED + 1) | (size > POOL_BYTES)):
        code.give(code.run("@overflow", record))
    code.end(code.run("@keep", _first_place(code, size), record))


def _references(module: Module) -> None:
    code = Routine(module, "retain", 1)
    (record,) = code.parameters
    with code.given(record.watch(Memory.REFERENCES)):
        record.atomic(Memory.REFERENCES, "add", 1)
    code.end()

    code = Routine(module, "release", 1)
    (record,) = code.parameters
    count = record.watch(Memory.REFERENCES)
    code.give_if(count.equals(0), 0)
    # The last owner has nobody to race with.
    with code.given(count > 1):
        code.give_if(record.atomic(Memory.REFERENCES, "sub", 1) > 1, 0)
    code.end(code.run("@give_back", record))

    code = Routine(module, "release_all", 2)
    slots, count = code.parameters
    with code.each(0, count) as position, code.given(slots[position]):
        code.run("@release", slots[position])
    code.end()


def _handler(module: Module) -> None:
    """Define the four functions of a `PyDataMemAllocator`. Each takes a context first."""
    code = Routine(module, "handler_malloc", 2)
    record = code.run("@allocate", code.parameters[1])
    code.give_if(record.equals(0), 0)
    code.end(record + RECORD)

    code = Routine(module, "handler_calloc", 3)
    size = code.parameters[1] * code.parameters[2]
    data = code.run("@handler_malloc", 0, size)
    code.give_if(data.equals(0), 0)
    code.end(code.run("memset", data, 0, size))

    code = Routine(module, "handler_free", 3)
    with code.given(code.parameters[1]):
        # The array is going, but a running kernel may still use its memory.
        record = code.parameters[1] - RECORD
        record[Memory.OBJECT] = record[Memory.OBJECT_IS_FLAT] = 0
        code.run("@release", record)
    code.end()

    code = Routine(module, "handler_realloc", 3)
    _, old, size = code.parameters
    data = code.run("@handler_malloc", 0, size)
    with code.given(data.differs(0) & old.differs(0)):
        code.run("memmove", data, old, size.at_most((old - RECORD)[Memory.CAPACITY]))
        code.run("@handler_free", 0, old, 0)
    code.end(data)


def _adopt(module: Module) -> None:
    """adopt(object, data) gives a memory that keeps a Python object alive."""
    code = Routine(module, "adopt", 2)
    record = code.run("@allocate", 0)
    with code.given(record):
        code.run("Py_IncRef", code.parameters[0])
        record[Memory.OBJECT], record[Memory.DATA] = code.parameters
        record[Memory.CAPACITY] = -1
    code.end(record)


def _wrap(module: Module) -> None:
    """wrap(dtype, ndim, shape and strides, data, flags, owning record or 0) makes an array."""
    code = Routine(module, "wrap", 6)
    dtype, ndim, shape, data, flags, record = code.parameters
    objects = code.address(state(module, "objects", len(Objects)))
    code.run("Py_IncRef", dtype)
    head = [f"i64 {each}" for each in (objects[Objects.ARRAY_TYPE], dtype, ndim, shape, shape + ndim * 8, data)]
    array = Word(
        code, code.call("i64", "PyArray_NewFromDescr", *head, f"i32 {code.value(f'trunc i64 {flags} to i32')}", "i64 0")
    )
    with code.given(array.differs(0) & record.differs(0)):
        owning = code.value(f"trunc i64 {array.field(layouts.ARRAY_FLAGS, 32) | layouts.OWNS_DATA} to i32")
        code.store("i32", owning, array.pointer(layouts.ARRAY_FLAGS))
        code.run("Py_IncRef", objects[Objects.HANDLER])
        (array + layouts.ARRAY_HANDLER)[0] = objects[Objects.HANDLER]
        code.run("@retain", record)
        record[Memory.OBJECT] = array
    code.end(array)


def _box_array(module: Module) -> None:
    """box_array(dtype, ndim, fields) gives a result. The fields are those of an array `Result`."""
    code = Routine(module, "box_array", 3)
    dtype, ndim, fields = code.parameters
    record, offset, whole, flags, shape = fields[0], fields[1], fields[2], fields[3] * layouts.WRITEABLE, fields + 32
    data = record[Memory.DATA]
    with code.given(record[Memory.OBJECT].equals(0) & whole):
        code.give(code.run("@wrap", dtype, ndim, shape, data, flags, record))
    unowned = record[Memory.OBJECT].equals(0)
    with code.given(unowned):
        flat = code.words(2)
        flat[0], flat[1] = record[Memory.CAPACITY], 1
        objects = code.address(state(module, "objects", len(Objects)))
        code.give_if(
            code.run("@wrap", objects[Objects.BYTE_DTYPE], 1, flat, data, layouts.WRITEABLE, record).equals(0), 0
        )
        record[Memory.OBJECT_IS_FLAT] = 1
    owner = record[Memory.OBJECT]
    with code.given(unowned.equals(0)):
        code.run("Py_IncRef", owner)
    code.give_if(whole & record[Memory.OBJECT_IS_FLAT].equals(0), owner)
    view = code.run("@wrap", dtype, ndim, shape, data + offset, flags, 0)
    with code.given(view.equals(0)):
        code.run("Py_DecRef", owner)
        code.give(0)
    code.run("PyArray_SetBaseObject", view, owner, bits=32)
    code.end(view)

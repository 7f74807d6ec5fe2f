"""Turning a row of memory for each lane into a vector for each column. It beats a gather for each column."""

import zlib
from collections.abc import Iterable, Sequence

from hotloop.backends.llvm.operations import Speller, concatenate
from hotloop.backends.llvm.text import Code, literal, type_text, vector_literal
from hotloop.ir.types import INT64, UNSIGNED, Type


def lane_pointers(code: Code, base: str, offsets: str, width: int) -> list[str]:
    # Through memory: reloading a lane costs less than extracting it. Volatile stops LLVM from undoing that.
    slot = code.slot(f"<{width} x i64>", 64)
    code.do(f"store volatile <{width} x i64> {offsets}, ptr {slot}, align 64")
    return [code.at(base, code.value(f"load volatile i64, ptr {code.at(slot, 8 * lane)}")) for lane in range(width)]


def load_each(code: Code, type: Type, pointers: Iterable[str], width: int, column: int = 0) -> str:
    scalar, result = type_text(type), "poison"
    for lane, pointer in enumerate(pointers):
        element = code.load(scalar, pointer, column * type.size)
        result = code.value(f"insertelement {type_text(type, width)} {result}, {scalar} {element}, i32 {lane}")
    return result


def load_columns(code: Code, type: Type, pointers: Sequence[str], columns: Sequence[int]) -> dict[int, str]:
    """Return a vector for each of `columns`, which count elements from each lane's pointer and start at 0."""
    width, scalar, span = len(pointers), type_text(type), max(columns) + 1
    vector, found = type_text(type, width), dict[int, str]()
    for column in sorted(columns):
        if column in found:
            continue
        size = 1
        while 2 * size <= min(width, 32 // type.size, span) and any(
            column + size <= each < column + 2 * size for each in columns
        ):
            size *= 2
        start = min(column, span - size)
        if size == 1:
            found[column] = load_each(code, type, pointers, width, column)
            continue
        pieces = [code.load(type_text(type, size), pointer, start * type.size) for pointer in pointers]
        rows = [concatenate(code, scalar, pieces[first::size], size) for first in range(size)]
        found = {**dict(enumerate(_transposed(code, vector, width, rows), start)), **found}
    return found


def _transposed(code: Code, vector: str, width: int, rows: Sequence[str]) -> list[str]:
    """Transpose every square block of `rows` at once, by swapping ever larger off-diagonal blocks."""
    rows, size = list(rows), len(rows)
    for step in (1 << level for level in range(size.bit_length() - 1)):
        for first in (each for each in range(size) if not each & step):
            a, b = rows[first], rows[first + step]
            rows[first] = code.shuffle(vector, a, b, [width + k - step if k & step else k for k in range(width)])
            rows[first + step] = code.shuffle(vector, a, b, [width + k if k & step else k + step for k in range(width)])
    return rows


def store_columns(code: Code, type: Type, pointers: Sequence[str], columns: Sequence[str]) -> None:
    """Store a vector for each of the neighbouring columns from each lane's pointer on."""
    width, start = len(pointers), 0
    vector = type_text(type, width)
    while start < len(columns):
        size = min(1 << (len(columns) - start).bit_length() - 1, width, 32 // type.size)
        rows = _transposed(code, vector, width, columns[start : start + size])
        for lane, pointer in enumerate(pointers):
            row, first = rows[lane % size], lane - lane % size
            piece = code.shuffle(vector, row, "poison", list(range(first, first + size)))
            code.store(f"<{size} x {type_text(type)}>", piece, pointer, start * type.size)
        start += size


def table_rows(
    speller: Speller, type: Type, rows: Sequence[Sequence[float]], position: str | tuple[str, ...]
) -> list[str | tuple[str, ...]]:
    """Return each column of the row that the low four bits of `position` pick from a constant table."""
    code, scalar, count, bits = speller.code, type_text(type), len(rows[0]), UNSIGNED[type.bits]
    entries = ", ".join(f"{scalar} {literal(type.normalize(entry), type)}" for row in rows for entry in row)
    name = f"table{zlib.crc32(entries.encode())}"
    table = code.module.once(
        name, lambda: f"@{name} = internal constant [{16 * count} x {scalar}] [{entries}], align 64"
    )

    def offset(each: str) -> str:
        row = speller.convert(speller.binary("and", bits, each, speller.literal(15, bits)), bits, INT64)
        return speller.binary("mul", INT64, row, speller.literal(count * type.size, INT64))

    if isinstance(position, str):
        start = code.at(table, offset(position))
        return [code.load(scalar, start, column * type.size) for column in range(count)]
    loaded = [
        load_columns(code, type, lane_pointers(code, table, offset(each), speller.width), range(count))
        for each in position
    ]
    return [tuple(each[column] for each in loaded) for column in range(count)]


def permute(speller: Speller, type: Type, entries: Sequence[float], position: str) -> str:
    """Pick from sixteen constants with one AVX-512 instruction."""
    code, bits, full = speller.code, UNSIGNED[type.bits], 64 // type.size
    vector, values = type_text(type, full), [type.normalize(entry) for entry in entries]
    tables = [f"{vector} {vector_literal(values[start : start + full], type)}" for start in range(0, 16, full)]

    def spell(native: int, picks: str) -> str:
        if native < full:
            picks = code.shuffle(
                type_text(bits, native), picks, "poison", [k if k < native else -1 for k in range(full)]
            )
        name = "vpermi2var.pd" if type.bits == 64 else "permvar.sf"
        result = code.call(
            vector, f"llvm.x86.avx512.{name}.512", tables[0], f"{type_text(bits, full)} {picks}", *tables[1:]
        )
        return result if native == full else code.shuffle(vector, result, "poison", list(range(native)))

    return speller.in_registers(type, [(bits, position)], spell)

"""Generated code that finds a global, or sees that there is none, in a fraction of the time that CPython takes."""

from hotloop.backends.llvm.text import LIKELY, Module
from hotloop.runtime import layouts
from hotloop.runtime.words import Routine, Variable, Word


def search(code: Routine, namespace: Word, key: Word) -> Word:
    """Return the value of a string in a dict, or null."""
    return code.run(code.module.once("search_namespace", lambda: _search(code.module)), namespace, key)


def _search(module: Module) -> str:
    """Probe as CPython does. What is not settled by the key's identity or its hash is left to CPython."""
    code = Routine(module, "search_namespace", 2, "internal i64")
    namespace, key = code.parameters
    keys, wanted = namespace.field(layouts.DICT_KEYS), _hash(key)
    start = keys + layouts.KEYS_TABLE + code.word(f"shl i64 1, {keys.field(layouts.KEYS_TABLE_SIZE, 8)}")
    is_known = keys.field(layouts.KEYS_KIND, 8).equals(layouts.OF_STRINGS) & wanted.differs(-1)
    size = keys.field(layouts.KEYS_SIZE, 8)
    mask, width = code.word(f"shl i64 1, {size}") - 1, keys.field(layouts.KEYS_TABLE_SIZE, 8) - size
    spare = Word(code, "64") - code.word(f"shl i64 8, {width}")
    slot, perturbation = Variable(code, wanted), Variable(code, wanted)
    with code.given(is_known, LIKELY), code.forever() as unsure:
        bits = (keys + layouts.KEYS_TABLE + code.word(f"shl i64 {slot.get() & mask}, {width}"))[0]
        position = code.word(f"ashr i64 {code.value(f'shl i64 {bits}, {spare}')}, {spare}")
        code.give_if(position.equals(-1), 0)
        with code.given(position > -1):
            entry = start + position * 16
            with code.given(entry[0].equals(key)):
                code.give(entry[1])
            code.branch(_hash(entry[0]).equals(wanted).truth, unsure)
        perturbation.set(perturbation.get() // 32)
        slot.set(slot.get() * 5 + perturbation.get() + 1)
    code.end(code.run("PyDict_GetItem", namespace, key))
    return module.parts[code.name]


def _hash(text: Word) -> Word:
    return text.field(layouts.STRING_HASH)

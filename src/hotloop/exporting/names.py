"""Users' names and text, made safe for C, C++ and Fortran at once."""

import ctypes
import re
import sys
import textwrap
import unicodedata

from hotloop.errors import printable

# Fortran allows 63 characters, and these get endings.
LONGEST = 40
_RESERVED = frozenset(
    # The keywords of C and C++, and what their usual headers and compilers define as macros.
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int "
    "long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch "
    "template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using "
    "virtual void volatile wchar_t while xor xor_eq std main complex imaginary errno stdin stdout stderr linux unix "
    "noreturn I NULL EOF NAN INFINITY HUGE_VAL BUFSIZ M_E M_PI".split()
)
# What the Fortran module uses, apart from its own names, which start with "hotloop_".
FORTRAN_NAMES = (
    "status size int logical present error_unit iso_c_binding iso_fortran_env c_bool c_char c_double "
    "c_double_complex c_f_pointer c_float c_float_complex c_int c_int8_t c_int16_t c_int32_t c_int64_t "
    "c_null_char c_ptr"
).split()
# What the compilers of C, C++, Fortran and CUDA link by themselves, and the other parts of the system's C library.
_LIBRARIES = frozenset(
    "c m pthread dl rt util resolv anl crypt mvec gcc gcc_s gcc_eh stdc++ c++ c++abi supc++ unwind atomic ssp gomp omp "
    "iomp5 gfortran quadmath asan ubsan tsan lsan cuda cudart cudart_static cudadevrt system objc kernel32 user32 "
    "advapi32 shell32 ntdll msvcrt ucrt ucrtbase mingw32 mingwex winpthread".split()
)
_RESERVED_FORMS = re.compile(r"u?int\d+_t|hotloop_.*", re.IGNORECASE)


def _letters(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else "_"
    name = unicodedata.name(character, "")
    if name.startswith("GREEK"):
        letter = name.split()[-1].replace("LAMDA", "LAMBDA")
        return letter.title() if "CAPITAL" in name else letter.lower()
    return "" if unicodedata.combining(character) else f"u{ord(character):x}" if character.isalnum() else "_"


def identifier(text: str) -> str:
    name = re.sub("_+", "_", "".join(map(_letters, unicodedata.normalize("NFKD", text)))).strip("_")
    name = (name if name[:1].isalpha() else f"x{name}")[:LONGEST]
    return f"{name}_" if name in _RESERVED or _RESERVED_FORMS.fullmatch(name) else name


class Names:
    """Gives out identifiers that differ by more than their case, which Fortran ignores."""

    def __init__(self, *taken: str) -> None:
        self.taken = {each.lower() for each in taken}

    def exact(self, name: str) -> str:
        found, number = name, 1
        while found.lower() in self.taken:
            number += 1
            found = f"{name.rstrip('_')}_{number}"
        self.taken.add(found.lower())
        return found

    def like(self, text: str) -> str:
        return self.exact(identifier(text))


def function_name(stem: str, chosen: object) -> str:
    """A file's name may be anything, so it is adapted. A name that the user chose is kept or refused."""
    if chosen is not None and (not isinstance(chosen, str) or identifier(chosen) != chosen):
        raise ValueError(
            f"the name must be at most {LONGEST} ASCII letters, digits and single underscores, start with a letter, "
            f"and not be reserved in C or C++; not {chosen!r}"
        )
    name = chosen or identifier(stem)
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    if name.endswith("_") or name.lower() in FORTRAN_NAMES or hasattr(library, name):
        raise ValueError(f"{name.rstrip('_')!r} means something in C or Fortran: use another path, or give a name")
    return name


def require_own_library(stem: str) -> None:
    """A linker looks in the folders of `-L` first, and some file systems ignore case."""
    if stem.lower() in _LIBRARIES:
        raise ValueError(
            f"a library named {stem!r} would hide the system's own from programs that link with its folder: "
            f"use another path, such as '{stem}_kernel'"
        )


def comment_lines(text: str, width: int = 100) -> list[str]:
    """Return lines that neither end nor start a comment of C, nor run on into the next line."""
    text = "\n".join(map(printable, text.expandtabs(4).split("\n")))
    text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?\?)(?=/)", " ", text)
    lines: list[str] = []
    for line in text.split("\n"):
        indent = " " * min(len(line) - len(line.lstrip()) + 2 * line.startswith("- "), width // 2)
        lines += textwrap.wrap(line, width, subsequent_indent=indent, break_on_hyphens=False) or [""]
    return [f"{line} ." if line.endswith("\\") else line for line in lines]

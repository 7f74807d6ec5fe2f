"""The C header, and the description that it shares with the Fortran module."""

from collections.abc import Sequence
from typing import NamedTuple

from hotloop.exporting.bound import LONGEST_FORMULA, Bound
from hotloop.exporting.linkage import COLUMN_MAJOR
from hotloop.exporting.messages import MEANINGS
from hotloop.exporting.names import comment_lines
from hotloop.exporting.signature import DType, Parameter, Signature
from hotloop.runtime.threads import MOST_THREADS

# It tells our files from the user's own.
MARK = "Written by hotloop.export"
_ROLES = {"in": "read", "inout": "read and changed", "out": "written", "new": "allocated by the call"}
_COMPLEX = """\
#ifndef HOTLOOP_COMPLEX_TYPES
#define HOTLOOP_COMPLEX_TYPES
#if defined __cplusplus
#include <complex>
typedef std::complex<float> hotloop_complex64;
typedef std::complex<double> hotloop_complex128;
#elif defined _MSC_VER
#include <complex.h>
typedef _Fcomplex hotloop_complex64;
typedef _Dcomplex hotloop_complex128;
#else
typedef float _Complex hotloop_complex64;
typedef double _Complex hotloop_complex128;
#endif
#endif
"""


class Facts(NamedTuple):
    """`origin` names the function and the machine, and `build` says how to link in C and in Fortran."""

    signature: Signature
    origin: str
    docstring: str
    build: tuple[str, str]
    by_rows: Sequence[Bound]
    by_columns: Sequence[Bound]

    @property
    def heading(self) -> str:
        return comment(f"{MARK}, {self.origin}.\n\n{self.build[0]}")


def describe(facts: Facts, variants: Sequence[Bound]) -> str:
    signature, first = facts.signature, variants[0]
    shapes = {
        parameter: ", ".join(
            x if len(x) <= LONGEST_FORMULA else "as in Python" for x in map(each.spell, output.values[2:])
        )
        for each in variants
        for parameter, output in zip(signature.outputs, each.outputs, strict=True)
        if parameter.role == "out" and each.variant.example is first.variant.example and each.knows_shape(output)
    }
    lines = [facts.docstring, ""] * bool(facts.docstring)
    for each in signature.parameters:
        kind = "" if each.ndim is None else f" array of shape ({shapes.get(each, ', '.join(each.extents))})"
        label = f"{each.label}: " * (each.label != each.name)
        lines.append(f"- {each.name}: {label}{each.dtype}{kind}" + f", {_ROLES[each.role]}" * (not each.is_by_value))
    lines += ["", f"Compiled in: {', '.join(signature.fixed)}."] * bool(signature.fixed)
    # The last variant of each example is its most general.
    last = {id(each.variant.example): each for each in variants}
    choices = list(dict.fromkeys(tuple(dict.fromkeys(text for _, text in x.conditions())) for x in last.values()))
    for number, conditions in enumerate(choices if all(choices) else ()):
        lines += ["", "Or else that:" if number else "It checks that:", *(f"- {each}" for each in conditions)]
    narrow = [text for _, text in first.conditions() if text not in choices[0]]
    if narrow:
        lines += ["", "Its fastest code also asks that:", *(f"- {each}" for each in dict.fromkeys(narrow))]
    return "\n".join(lines)


def comment(text: str) -> str:
    lines = comment_lines(text)
    return f"/* {lines[0]} */" if len(lines) == 1 else "\n".join(["/*", *(f" * {x}".rstrip() for x in lines), " */"])


def _type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return {"b": "bool", "c": f"hotloop_{dtype.name}"}.get(dtype.kind, f"{dtype.name}_t")


def _declare(parameter: Parameter) -> str:
    is_new = parameter.role == "new"
    stars = "" if parameter.is_by_value else "**" if is_new else "*"
    head = f"{'const ' * (parameter.role == 'in' and bool(stars))}{_type(parameter.dtype)} {stars}{parameter.name}"
    return ", ".join([head, *(f"int64_t {'*' * is_new}{each}" for each in parameter.extents)])


def header_of(facts: Facts) -> str:
    signature, name = facts.signature, facts.signature.name
    parameters = ",".join(f"\n    {_declare(each)}" for each in signature.parameters) or "void"
    order = " They are row-major, as in C." * bool(facts.by_columns)
    order += " Each may be in the host's memory or the device's." * bool(facts.by_rows[0].program.assumptions.device)
    parts = [
        facts.heading,
        f"#ifndef HOTLOOP_{name}_H\n#define HOTLOOP_{name}_H\n",
        "#include <stdbool.h>\n#include <stdint.h>\n",
        *[_COMPLEX] * any(each.dtype.kind == "c" for each in signature.parameters),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        f"enum {name}_status {{",
        ",\n".join(f"    /* {text} */\n    {name.upper()}_{x.name} = {x.value}" for x, text in MEANINGS.items()),
        "};\n",
        comment(
            f"{describe(facts, facts.by_rows)}\n\nArrays have no gaps, and each is followed by its extents.{order} "
            f"It returns {name.upper()}_OK or another status, and then leaves the results unspecified. "
            "Several threads may call it at once."
        ),
        f"int {name}({parameters});\n",
    ]
    if facts.by_columns:
        text = "The same for column-major arrays: element [i, j] is at i + j * extent0."
        parts += [comment(text), f"int {name}{COLUMN_MAJOR}({parameters});\n"]
    if any(each.role == "new" for each in signature.outputs):
        parts += [comment("Free a result that a call has allocated."), f"void {name}_free(void *result);\n"]
    parts += [
        comment("The message of this thread's last call that failed."),
        f"const char *{name}_error(void);\n",
        comment(
            f"Let each call use up to `count` threads, from 1 to {MOST_THREADS}, and return a status. The default is "
            "HOTLOOP_THREADS, or else the processors that the process may use, within OMP_NUM_THREADS."
        ),
        f"int {name}_set_threads(int count);\n",
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(parts)

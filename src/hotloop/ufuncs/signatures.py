"""What a call of a ufunc asks for: its operands, its options and the core axes of each array.

Nothing here looks into an array, so it serves real values and staged ones alike.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

# The core dimensions of each argument, or of each result.
Cores = tuple[Sequence[str], ...]
# The names of the positional and of the keyword-only parameters, then the cores of a signature, if there is one.
# It is plain data, which the compiled code can guard.
Form = tuple[tuple[str, ...], tuple[str, ...], Cores | None, Cores | None]
# A longer string would not be known while compiling.
_LONGEST_NAME = 32
_OPTIONS = dict(out=None, where=True, dtype=None, casting="same_kind", order="K", subok=True)  # noqa: C408
_CORE_OPTIONS = dict(axes=None, axis=None, keepdims=False)  # noqa: C408
_CORE = r"\((?:(?:[^\W\d]\w*|[0-9]+)(?:,(?:[^\W\d]\w*|[0-9]+))*)?\)"
_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_interface__", "__array_struct__")


def form_of(function: Callable[..., Any], signature: str | None) -> Form:
    inputs, outputs = (None, None) if signature is None else _parse(signature)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = [inspect.Parameter("x", inspect.Parameter.VAR_POSITIONAL)]
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names = [each.name[:_LONGEST_NAME] for each in positional]
    keywords = [each.name[:_LONGEST_NAME] for each in parameters if each.kind is each.KEYWORD_ONLY]
    takes_more = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    if inputs is None:
        if takes_more or not names:
            raise TypeError('vectorize needs a function with named parameters, or a signature such as "(),()->()"')
        return tuple(names), tuple(keywords), None, None
    needed = sum(each.default is each.empty for each in positional)
    if needed > len(inputs) or (len(inputs) > len(names) and not takes_more):
        problem = f"the signature {signature!r} has {len(inputs)} inputs, but the function takes {len(names)}"
        raise TypeError(problem + ". It must return its results, not store them" * (needed > len(inputs)))
    return (*names, *[""] * len(inputs))[: len(inputs)], (*names[len(inputs) :], *keywords), inputs, outputs


def _parse(signature: str) -> tuple[Cores, Cores]:
    if not isinstance(signature, str):
        raise TypeError(f'a signature is a string such as "(n),(n)->()", not {signature!r}. Types need no declaring')
    text = "".join(signature.split())
    if not re.fullmatch(rf"{_CORE}(,{_CORE})*->{_CORE}(,{_CORE})*", text):
        problem = "optional dimensions are not supported" if "?" in text else 'it should look like "(m,n),(n)->(m)"'
        raise ValueError(f"{signature!r} is not a valid signature: {problem}")
    if any(len(name) > _LONGEST_NAME for name in re.findall(r"\w+", text)):
        raise ValueError(f"the name of a dimension may have at most {_LONGEST_NAME} characters")
    inputs, outputs = (
        tuple(tuple(re.findall(r"\w+", core)) for core in re.findall(_CORE, side)) for side in text.split("->")
    )
    return inputs, outputs


def signature_text(inputs: Cores, outputs: Cores) -> str:
    return "->".join(",".join(f"({','.join(core)})" for core in side) for side in (inputs, outputs))


def has_cores(form: Form) -> bool:
    return any((*(form[2] or ()), *(form[3] or ())))


def is_operand(kind: type) -> bool:
    """Whether an argument of this type is broadcast. Any other goes to each call of the function as it is."""
    if issubclass(kind, tuple):
        return not hasattr(kind, "_fields")
    sequences = kind.__module__ in ("array", "collections") and not issubclass(kind, dict)
    is_listed = issubclass(kind, int | float | complex | list | range | memoryview) and not hasattr(kind, "__members__")
    return is_listed or sequences or any(hasattr(kind, name) for name in _PROTOCOLS)


class Call(NamedTuple):
    # By the position of the parameter.
    inputs: dict[int, Any]
    # Of the inputs that were given by name.
    names: dict[int, str]
    # The function's other keywords.
    shared: dict[str, Any]
    # With every option, and `out` as a tuple, None or the ellipsis.
    options: dict[str, Any]

    def arguments(self, inputs: dict[int, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments of one call of the function, with these in place of some inputs."""
        inputs = {**self.inputs, **inputs}
        named = {name: inputs[place] for place, name in self.names.items()}
        return [each for place, each in inputs.items() if place not in self.names], {**named, **self.shared}


def parse_call(form: Form, arguments: Sequence[Any], keywords: dict[str, Any]) -> Call:
    """A parameter of the function's own hides the option of the same name."""
    positional, own = form[:2]
    known = {**_OPTIONS, **_CORE_OPTIONS}
    call = Call(dict(enumerate(arguments[: len(positional)])), {}, {}, dict(known))
    for name, value in keywords.items():
        if name[:_LONGEST_NAME] in positional:
            if (place := positional.index(name[:_LONGEST_NAME])) in call.inputs:
                raise TypeError(f"got multiple values for argument '{name}'")
            call.inputs[place], call.names[place] = value, name
        elif name in own or name not in known:
            call.shared[name] = value
        elif name in (("where",) if has_cores(form) else _CORE_OPTIONS):
            raise TypeError(f"`{name}` is only for a ufunc {'without' if has_cores(form) else 'with'} core dimensions")
        else:
            call.options[name] = value
    out, extra = call.options["out"], tuple(arguments[len(positional) :])
    if extra and out is not None:
        raise TypeError("cannot specify 'out' as both a positional and keyword argument")
    call.options["out"] = extra or (out if out is None or out is ... or isinstance(out, tuple) else (out,))
    return call


def given_outputs(call: Call, count: int) -> list[Any]:
    """Return the array that the caller gave for each of `count` results, or None."""
    out = call.options["out"]
    if out is None or out is ...:
        return [None] * count
    if len(out) != count:
        raise TypeError(f"the function gives {count} results, but the call has {len(out)} outputs")
    return list(out)


def core_of(form: Form, place: int) -> Sequence[str]:
    """Outputs are counted after the inputs."""
    return (*form[2], *form[3])[place] if form[2] and form[3] else ()


def core_axes(form: Form, options: dict[str, Any], place: int, ndim: int) -> tuple[int, ...]:
    """Return the axes of an input or output that are not looped over, those that `keepdims` adds among them."""
    axes, axis, count = options["axes"], options["axis"], len(core_of(form, place)) + kept_axes(form, options, place)
    if ndim < count:
        what = f"input {place}" if place < len(form[0]) else f"output {place - len(form[0])}"
        raise ValueError(f"{what} has {ndim} dimensions, but the signature requires {count}")
    inputs, outputs = form[2] or (), form[3] or ()
    chosen: Any = range(-count, 0)
    if axis is not None:
        shared = {tuple(core) for core in (*inputs, *outputs) if core}
        if axes is not None or len(shared) != 1 or len(shared.pop()) != np.size(axis):
            raise TypeError("`axis` needs a signature with a single shared core dimension, and no `axes`")
        chosen = axis if count else ()
    elif axes is not None:
        if not isinstance(axes, list | tuple):
            raise TypeError("`axes` should be a list")
        if len(axes) != len(inputs) + len(outputs) and (len(axes) != len(inputs) or any(outputs)):
            raise ValueError("`axes` needs an entry for each input and output, unless no output has core dimensions")
        chosen = axes[place] if place < len(axes) else chosen
    found = normalize_axis_tuple(chosen, ndim)
    if len(found) != count:
        raise np.exceptions.AxisError(f"operand {place} has {count} core dimensions, but {len(found)} axes are given")
    return found


def kept_axes(form: Form, options: dict[str, Any], place: int) -> int:
    """Return how many axes of extent one `keepdims` gives an output."""
    if not options["keepdims"] or place < len(form[0]):
        return 0
    counts = set(map(len, form[2] or ()))
    if len(counts) != 1 or any(form[3] or ()):
        raise TypeError("`keepdims` needs inputs with the same number of core dimensions, and outputs with none")
    return counts.pop()


def type_of_number(kind: type, dtypes: Sequence[np.dtype[Any]]) -> type:
    """Return what a Python number becomes beside arrays of `dtypes`. An int stays one, as it may be a count."""
    if kind not in (float, complex):
        return kind if dtypes and kind is int else np.dtype(kind).type
    real = [np.finfo(each).dtype if each.kind == "c" else each for each in dtypes]
    return np.result_type(*real, kind(0)).type


def converts_first(operand: np.dtype[Any], result: np.dtype[Any]) -> bool:
    """Whether an operand takes a call's `dtype`. Those of another kind than the result, such as counts, do not."""
    return any(operand.kind in family and result.kind in family for family in ("b", "iu", "f", "c"))


def require_castable(source: np.dtype[Any], target: np.dtype[Any], casting: Any, what: str) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast ufunc {what} from {source!r} to {target!r} with casting rule {casting!r}")

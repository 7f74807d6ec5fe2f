"""Library stages: a function with no definition here runs for real, on real arrays.

What it returns is found by trying it on examples while compiling, and checked on every call.
"""

import contextlib
import functools
import io
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import Any

import numpy as np

from hotloop.errors import CompileError
from hotloop.frontend.builder import NeedsUnrolling, Raises, current, refuse
from hotloop.frontend.lessons import Restart
from hotloop.frontend.objects import callbacks, extents, hosts
from hotloop.frontend.objects.examples import samplers
from hotloop.frontend.objects.forms import NOTHING, Form, Forms, fingerprint, forms_of, merge, number_form, survey
from hotloop.frontend.objects.homes import lives_in, name_of
from hotloop.frontend.objects.substitutes import substitute_for
from hotloop.frontend.values import (
    Array,
    Outside,
    Scalar,
    Value,
    array_buffer,
    is_number,
    python_type,
    static,
)
from hotloop.ir.expr import ZERO, Expr, all_of
from hotloop.ir.program import dense_strides, memory_of

# These sets go by bare names, which errs on the safe side: any method called `save` may write a file.
# These have effects outside the process, so they are not tried.
_GIVE_NOTHING = frozenset(
    "critical debug dump error exception flush info save save_npz savemat savetxt savez savez_compressed "
    "set_printoptions sleep tofile warn warning".split()
)
_REFUSED = frozenset("memmap open_memmap resize setflags seterr seterrcall set_bit_generator errstate".split())
_REFUSED_MODULES = ("scipy.io", "scipy.datasets", "numpy.ctypeslib", "numpy.f2py", "numpy.distutils", "logging.")
# Whether these give real or complex numbers depends on the values.
_MAYBE_COMPLEX = frozenset(
    "eig eigvals fractional_matrix_power funm logm poly polyroots real_if_close roots sqrtm".split()
)
# These raise on most examples.
_ROOT_FINDERS = frozenset("bisect brenth brentq ridder toms748".split())


def unless_refused(
    native: Callable[[], Value], function: Any, arguments: Sequence[Value], keywords: dict[str, Value] | None = None
) -> Value:
    """Return what `native` gives. If it cannot be compiled, forget what it emitted and call `function` for real."""
    builder = current()
    mark = len(builder.statements)
    try:
        return native()
    except CompileError as error:
        if isinstance(error, NeedsUnrolling) and builder.may_unroll:
            raise
        del builder.statements[mark:]
        try:
            return call(function, arguments, keywords)
        except CompileError:
            raise error from None


def call(function: Any, arguments: Sequence[Value], keywords: dict[str, Value] | None = None) -> Value:
    builder, keywords = current(), keywords or {}
    name, home = name_of(function), str(getattr(function, "__module__", None) or getattr(function, "__objclass__", ""))
    gives_nothing = name in _GIVE_NOTHING or home.startswith("numpy.testing") or (name, home) == ("log", "logging")
    is_refused = name in _REFUSED and function is not np.resize
    if is_refused or (home.startswith(_REFUSED_MODULES) and name not in _GIVE_NOTHING):
        refuse(f"`{name}` cannot be called from a compiled function", "make the call through `hotloop.callback`")
    callbacks.share_if_called_back((*arguments, *keywords.values()))
    fixed = {key: each for key, each in keywords.items() if type(each) in (int, float, bool, str, NoneType)}
    names = [key for key in keywords if key not in fixed]
    values = [_prepared(each) for each in (*arguments, *map(keywords.get, names))]
    positional, named = values[: len(arguments)], dict(zip(names, values[len(arguments) :], strict=True)) | fixed
    if gives_nothing:
        return hosts.call(name, function, positional, NOTHING, named)
    if name == "shuffle":
        forms_of(arguments[-1])
    is_root = name in _ROOT_FINDERS and lives_in("scipy.optimize", function) and "full_output" not in keywords
    bound = hosts.with_keywords(functools.partial(function, **fixed), names)
    forms = number_form(float) if is_root else _tried(bound, values)
    if function is getattr and python_type(arguments[0]).__module__.startswith("scipy.integrate"):
        # A solver's time may start as an int, and go on as either kind of float.
        forms = merge(forms, *(number_form(x) for x in (float, np.float64) if forms and forms[0].key in (int, float)))
    if name in _MAYBE_COMPLEX or "scimath" in home:
        forms = merge(*(_retyped(forms, kind) for kind in "fc"))
    run = _quickest(function, values)
    if builder.errstate:
        run = functools.partial(_under, builder.errstate, run)
    result = callbacks.call_watched(name, run, positional, forms, named, _repair_for(name, forms))
    if isinstance(result, Array) and forms[0].detail is not None:
        shape = extents.shape_of_result(function, arguments, keywords)
        if shape is not None and len(shape) == result.ndim:
            return _with_shape(result, shape, name)
    return result


def _quickest(function: Any, values: Sequence[Value]) -> Any:
    """Return what computes the same as `function` for these arguments."""
    if substitute := substitute_for(function, values):
        return substitute
    # NumPy's wrapper only looks for arguments that override the function.
    is_plain = all(isinstance(each, Array) or is_number(each) for each in values)
    return vars(function)["__wrapped__"] if type(function) is type(np.sum) and is_plain else function


def _prepared(value: Value) -> Value:
    builder = current()
    if isinstance(value, Scalar) and value.dtype.kind == "b" and builder.known(value.expr) is not None:
        # A flag may choose what is returned.
        return static(value, "a flag")
    if isinstance(value, Array):
        # So may an axis with one element or none.
        for extent in value.shape:
            builder.settle(extent > 1)
    if isinstance(value, Outside):
        builder.inputs.lend(value)
    return value


def _under(settings: dict[str, Any], function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    with np.errstate(**settings):
        return function(*arguments, **keywords)


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    """Hide what a trial prints and warns of, and take back the random numbers that it draws."""
    state, legacy = random.getstate(), sys.modules.get("numpy.random")
    legacy_state = legacy and legacy.get_state(legacy=False)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            with contextlib.redirect_stdout(io.StringIO()):
                yield
    finally:
        random.setstate(state)
        if legacy:
            legacy.set_state(legacy_state)


def _tried(run: Callable[..., Any], values: list[Value]) -> Forms:
    """Return the forms of the results on examples. If every trial raises, the real call is expected to as well."""

    def may_return_argument(sampler: Any) -> bool:
        """A count of one, such as the power of a matrix, may leave a function nothing to do."""
        counts = [isinstance(x, Scalar) and x.dtype.kind in "iu" and not x.expr.is_constant for x in values]
        if not any(counts) or not any(isinstance(each, Array) for each in values):
            return False
        examples = [
            each.kind(1) if is_count else sampler.of(each) for each, is_count in zip(values, counts, strict=True)
        ]
        with contextlib.suppress(Exception), _unnoticed():
            result = run(*examples)
            return any(result is each for each in examples)
        return False

    def trial(sampler: Any) -> Forms:
        try:
            examples = [sampler.of(each) for each in values]
            with _unnoticed():
                results = [run(*examples)]
        except (CompileError, Restart, Raises):
            raise
        except Exception:
            return ()
        forms = survey(results[0], (current().at, type(results[0]), repr(fingerprint(results[0]))), sampler.site_of)
        holder, form = (results[0], forms[0].detail) if forms[0].what == "tuple" else (results, (forms,))
        items = tuple(_if_private(each, holder, k) for k, each in enumerate(form))
        return (forms[0]._replace(detail=items),) if forms[0].what == "tuple" else items[0]

    for sampler in samplers():
        found = trial(sampler)
        found = merge(found, *(trial(sampler.like(variant)) for variant in range(1, sampler.variants)))
        if found and found[0].what == "array" and may_return_argument(sampler) and current().assumptions.adopts(6):
            return merge(found, (found[0]._replace(detail=None),))
        if found:
            return found
    return ()


def _holders(holder: Sequence[Any], position: int) -> tuple[int, int]:
    base = holder[position].base
    return sys.getrefcount(holder[position]), 0 if base is None else sys.getrefcount(base)


_ALONE = _holders([np.empty(2)[:]], 0)


def _is_alone(holder: Sequence[Any], position: int) -> bool:
    """Whether nothing but `holder` can reach an array's memory."""
    own, base = _holders(holder, position)
    owner = holder[position].base if base else holder[position]
    return own <= _ALONE[0] and base <= _ALONE[1] and isinstance(owner, np.ndarray) and owner.flags.owndata


def _if_private(forms: Forms, holder: Sequence[Any], position: int) -> Forms:
    if forms[0].what != "array" or not _is_alone(holder, position):
        return forms
    array, axes = holder[position], tuple(range(holder[position].ndim))
    order = axes if array.flags.c_contiguous else axes[::-1] if array.flags.f_contiguous else None
    return (forms[0]._replace(detail=order),)


def _repair_for(name: str, forms: Forms) -> Callable[..., Any] | None:
    """Each call tests what the examples showed: that a result has no gaps, and shares its memory with nothing."""
    orders = {
        (position, each.key): "F" if each.detail and each.detail[0] else "C"
        for form in forms
        for position, items in (enumerate(form.detail) if form.what == "tuple" else [(-1, (form,))])
        for each in items
        if each.what == "array" and each.detail is not None
    }
    at = current().at

    def private(position: int, thing: Any, arguments: tuple[Any, ...]) -> Any:
        order: Any = type(thing) is np.ndarray and orders.get((position, (thing.dtype, thing.ndim)))
        if order and any(isinstance(x, np.ndarray) and np.may_share_memory(x, thing) for x in arguments):
            problem = f"`{name}` gave a view of its argument, and the code was compiled for a new array"
            raise CompileError(problem, "give it a copy of the argument", at)
        return thing.copy(order) if order else thing

    def repair(result: Any, *arguments: Any) -> Any:
        if not isinstance(result, tuple):
            return private(-1, result, arguments)
        return tuple.__new__(type(result), [private(k, each, arguments) for k, each in enumerate(result)])

    return repair if orders else None


def _retyped(forms: Forms, kind: str) -> Forms:
    """Return `forms` with every inexact number made real ("f") or complex ("c")."""

    def changed(dtype: Any) -> Any:
        return np.finfo(dtype).dtype if kind == "f" else np.result_type(dtype, np.complex64)

    def one(form: Form) -> Form:
        if form.what == "tuple":
            return form._replace(detail=tuple(_retyped(each, kind) for each in form.detail))
        if form.what == "array" and form.key[0].kind in "fc":
            return Form("array", (changed(form.key[0]), form.key[1]))
        is_inexact = form.what == "number" and issubclass(form.key, np.inexact)
        return Form("number", changed(form.key).type) if is_inexact else form

    return tuple(map(one, forms))


def _with_shape(result: Array, shape: Sequence[Expr], name: str) -> Array:
    same = all_of(a.equals(b) for a, b in zip(result.shape, shape, strict=True))
    current().refuse_unless(same, f"`{name}` gave an array of an unusual shape", "call it through `hotloop.callback`")
    strides = dense_strides(result.dtype.itemsize, shape, result.order)
    buffer = array_buffer(result.dtype, memory_of(result.buffer), ZERO, shape, strides)
    return Array.of(result.dtype, buffer, result.order, result.whole, result.writeable)

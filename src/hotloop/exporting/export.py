"""`export`: compiling a function for each layout, and making the texts that go with the object."""

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from hotloop import __version__
from hotloop.backends.llvm.target import compile_object, host_machine, machine_for
from hotloop.errors import CompileError, Location
from hotloop.exporting.bound import Bound
from hotloop.exporting.cuda import DeviceLinker, device_for
from hotloop.exporting.files import Exported, build_commands, stem_of, write
from hotloop.exporting.fortran import module_of
from hotloop.exporting.header import Facts, header_of
from hotloop.exporting.linkage import Linker
from hotloop.exporting.names import function_name, require_own_library
from hotloop.exporting.signature import Signature, outputs_of, signature_of
from hotloop.exporting.variants import Example, Variant, variants_for
from hotloop.ir.interface import ArrayInput
from hotloop.ir.schedule import Machine
from hotloop.options import Options
from hotloop.runtime.kernel import Kernel, jit, plain_function
from hotloop.runtime.locks import compiling


def export(
    kernel: Callable[..., Any],
    /,
    *arguments: Any,
    path: str | os.PathLike[str],
    name: str | None = None,
    cpu: str | None = None,
    target: str | None = None,
    also: Iterable[Sequence[Any]] = (),
    **keywords: Any,
) -> Exported:
    """Compile `kernel` for calls like the example, and write an object file, a C header and a Fortran module.

    `path` is the files' name without an ending, and names the function unless `name` does. `cpu` is a family such as
    "avx2" or a processor such as "znver3", and `target` another system, such as "aarch64-linux". `also` has the
    positional arguments of more examples, which get code of their own.
    """
    stem = stem_of(path)
    name, machine = function_name(stem.name, name), machine_for(cpu, target)
    require_own_library(stem.name)
    if not callable(kernel):
        raise TypeError(f"export takes a kernel or a function, not {type(kernel).__name__}")
    function, own = plain_function(kernel)
    kernel, own = (kernel, own) if own else (jit(kernel, device="cpu"),) * 2
    others = list(also) if isinstance(also, Iterable) else [also]
    if any(not isinstance(each, tuple | list) or len(each) != len(arguments) for each in others):
        raise TypeError(f"also takes a list of examples, each a tuple of {len(arguments)} arguments")
    examples = [
        _learned(own, kernel, machine, Example(tuple(map(_on_host, each)), keywords)) for each in (arguments, *others)
    ]
    with compiling():
        try:
            texts, image = _translate(name, stem.name, function, examples, own._options, machine)
        except CompileError as error:
            code = getattr(inspect.unwrap(function), "__code__", None)
            error.at = error.at or (code and Location(code.co_filename, code.co_firstlineno))
            raise
    return write(name, stem, texts, image, machine)


def _on_host(argument: Any) -> Any:
    return np.asarray(argument) if hasattr(argument, "_is_hotloop_array") else argument


def _learned(own: Kernel[..., Any], kernel: Any, machine: Machine, example: Example) -> Example:
    """The kernel's own variant has what tuning and its calls so far have found."""
    if own._options.schedule is not None:
        return example._replace(schedule=dict(own._options.schedule))
    arguments = (kernel.__self__, *example.arguments) if isinstance(kernel, MethodType) else example.arguments
    if own._options.device != "cpu" or machine != host_machine():
        return example
    own.precompile(*arguments, **example.keywords)
    serving = own._serving(arguments, example.keywords)
    if not (serving and serving.lineage):
        return example
    pairs = zip(serving.lineage.general.watched, serving.lineage.values, strict=False)
    folded = tuple(x[0] for x, value in pairs if value is not None)
    return example._replace(folded=folded, schedule=serving.lineage.code.schedule)


def _has_layouts(variant: Variant) -> bool:
    given = [len(each.shape) for each in variant.inputs if isinstance(each, ArrayInput) and each.source.is_given]
    return max([0, *given, *(each.ndim or 0 for each in outputs_of(variant))]) > 1


def _translate(
    name: str, stem: str, function: Any, examples: list[Example], options: Options, machine: Machine
) -> tuple[dict[str, str], bytes]:
    """Return the texts by their files' endings, and the object."""
    if options.device.startswith("cuda"):
        options = options._replace(target=device_for(options.device))
    elif options.device != "cpu":
        raise ValueError(f'only kernels for "cpu" and "cuda" can be exported, not those for {options.device!r}')

    def variants_in(layout: str) -> list[Variant]:
        found = [
            x for each in examples for x in variants_for(function, each, options._replace(exported=layout), machine)
        ]
        return sorted(found, key=lambda each: each.is_general)

    by_rows = variants_in("C")
    by_columns = variants_in("F") if _has_layouts(by_rows[0]) else []
    signature = signature_of(name, function, [*by_rows, *by_columns])
    bound = [_bound(each, signature) for each in (by_rows, by_columns)]
    label = getattr(function, "__name__", type(function).__name__)
    origin = f"version {__version__}, from `{label}`.\nIt is for {machine.cpu} ({machine.family}) on {machine.triple}"
    docstring = inspect.getdoc(function) if inspect.isroutine(function) else None
    facts = Facts(signature, origin, docstring or "", build_commands(stem, machine, bool(options.target)), *bound)
    texts = {".h": header_of(facts), ".f90": module_of(facts)}
    linker = (DeviceLinker if options.target else Linker)(signature, machine)
    image = compile_object(linker.text(*bound), machine)
    return texts | ({".cu": linker.source(facts.heading)} if isinstance(linker, DeviceLinker) else {}), image


def _bound(variants: list[Variant], signature: Signature) -> list[Bound]:
    if not all(each.is_general or signature.fits(each) for each in variants):
        problem = "the examples differ in the types or dimensions of their arguments or results"
        raise CompileError(problem, "export each under a name of its own")
    return [Bound(each, signature) for each in variants if signature.fits(each)]

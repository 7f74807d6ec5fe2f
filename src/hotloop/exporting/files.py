"""`export`: compiling for each layout, and writing the files."""

import inspect
import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from hotloop import __version__
from hotloop.backends.llvm.target import compile_object, host_machine, machine_for
from hotloop.errors import CompileError, Location
from hotloop.exporting.calls import Bound
from hotloop.exporting.cuda import NVCC, DeviceLinker, device_for
from hotloop.exporting.fortran import module_of
from hotloop.exporting.header import MARK, Facts, header_of
from hotloop.exporting.linkage import Linker
from hotloop.exporting.names import function_name, require_own_library
from hotloop.exporting.signature import Signature, outputs_of, signature_of
from hotloop.exporting.variants import Example, Variant, variants_for
from hotloop.ir.interface import ArrayInput
from hotloop.ir.schedule import Machine
from hotloop.options import Options
from hotloop.runtime.kernel import Kernel, jit, plain_function
from hotloop.runtime.locks import compiling

_LIBRARIES = {"linux": "lib{}.so", "darwin": "lib{}.dylib", "win32": "{}.dll"}


class Exported(NamedTuple):
    """The function's name in C and Fortran, and the files. There is no library where there is no linker."""

    name: str
    object: Path
    header: Path
    module: Path
    library: Path | None
    # Only of a CUDA kernel.
    source: Path | None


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
    stem = _stem_of(path)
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
    return _write(name, stem, texts, image, machine)


def _stem_of(path: str | os.PathLike[str]) -> Path:
    stem = Path(path).expanduser()
    if os.fspath(path).endswith(("/", os.sep)) or stem.name in ("", ".."):
        raise ValueError(f"the path must end in the files' name, as 'out/push' does, not be the folder {str(path)!r}")
    return stem.with_suffix("") if stem.suffix.lower() in (".o", ".h", ".f90", ".so", ".cu") else stem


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
    serving = next((each for each in own._variants if each.accepts(arguments, example.keywords)), None)
    if not (serving and serving.lineage):
        return example
    pairs = zip(serving.lineage.general.watched, serving.lineage.values, strict=False)
    return example._replace(folded=tuple(x[0] for x, value in pairs if value is not None), schedule=serving.schedule)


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
    facts = Facts(signature, origin, docstring or "", _commands(stem, machine, bool(options.target)), *bound)
    texts = {".h": header_of(facts), ".f90": module_of(facts)}
    linker = (DeviceLinker if options.target else Linker)(signature, machine)
    image = compile_object(linker.text(*bound), machine)
    return texts | ({".cu": linker.source(facts.heading)} if isinstance(linker, DeviceLinker) else {}), image


def _bound(variants: list[Variant], signature: Signature) -> list[Bound]:
    if not all(each.is_general or signature.fits(each) for each in variants):
        problem = "the examples differ in the types or dimensions of their arguments or results"
        raise CompileError(problem, "export each under a name of its own")
    return [Bound(each, signature) for each in variants if signature.fits(each)]


def _flags(machine: Machine) -> list[str]:
    return [] if machine.system == "win32" else ["-lm", "-pthread"]


def _commands(stem: str, machine: Machine, is_cuda: bool) -> tuple[str, str]:
    """Return how to build a program in C, and one in Fortran."""
    rest = [f"{stem}.o", *_flags(machine)]
    c = [*NVCC, "main.c", f"{stem}.cu", f"{stem}.o"] if is_cuda else ["cc", "main.c", *rest]
    fortran = ["gfortran", f"{stem}.f90", "main.f90", *(["-L.", f"-l{stem}"] if is_cuda else rest)]
    warning = f"To compile this file by itself, name the output: by default it would replace {stem}.o."
    return f"    {shlex.join(c)}", f"    {shlex.join(fortran)}\n\n{warning}"


def _linker(machine: Machine, is_cuda: bool) -> list[str] | None:
    """A compiler's driver knows where the C library is. One for another system has that system in its name."""
    host, architecture = host_machine(), machine.triple.partition("-")[0]
    if (machine.system, machine.family == "neon") == (host.system, host.family == "neon"):
        commands = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
        commands = [[*NVCC, "-w", "-Xcompiler", "-fPIC", "text.cu"]] if is_cuda else commands
    else:
        system = {"linux": "linux-gnu", "win32": "w64-mingw32ucrt"}.get(machine.system)
        commands = [[f"{architecture}-{system}-gcc"]] if system and not is_cuda else []
    return next((each for each in commands if each and shutil.which(each[0])), None)


def _link(folder: Path, library: str, machine: Machine) -> bool:
    command = _linker(machine, is_cuda := (folder / "text.cu").exists())
    if command is None:
        return False
    # The pool's threads run the library's code until the process ends, so it is never unloaded.
    naming = {
        "linux": [x for each in ("-z", "nodelete", "-soname", library) for x in ("-Xlinker", each)],
        "darwin": ["-install_name", f"@rpath/{library}"],
        "win32": [],
    }[machine.system]
    command += ["-shared", "-o", "library", "object.o", *naming, *([] if is_cuda else _flags(machine))]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        warnings.warn(f"there is no shared library, as `{shlex.join(command)}` failed:\n{done.stderr}", stacklevel=4)
    return not done.returncode


def _write(name: str, stem: Path, texts: dict[str, str], image: bytes, machine: Machine) -> Exported:
    """Each file is replaced whole, since a running program may have the old library mapped."""
    paths = {ending: stem.with_name(stem.name + ending) for ending in (*texts, ".o")}
    library = stem.with_name(_LIBRARIES[machine.system].format(stem.name))
    for each in (paths[ending] for ending in texts):
        if each.exists() and MARK.encode() not in each.read_bytes()[:200]:
            raise FileExistsError(f"{each} was not written by hotloop: move it, or export under another path")
    stem.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=stem.parent) as place:
        folder = Path(place)
        (folder / "object.o").write_bytes(image)
        for ending, text in texts.items():
            (folder / f"text{ending}").write_text(text, encoding="utf-8")
        is_linked = _link(folder, library.name, machine)
        if is_linked:
            next(folder.glob("library*")).replace(library)
        elif paths[".h"].exists():
            # That of an earlier export would not fit the new header.
            library.unlink(missing_ok=True)
        for ending, each in paths.items():
            (folder / ("object.o" if ending == ".o" else f"text{ending}")).replace(each)
    return Exported(name, paths[".o"], paths[".h"], paths[".f90"], library if is_linked else None, paths.get(".cu"))

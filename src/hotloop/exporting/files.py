"""The files of an export: their names, linking the shared library, and writing them."""

import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

from hotloop.backends.llvm.target import host_machine
from hotloop.exporting.cuda import NVCC
from hotloop.exporting.header import MARK
from hotloop.ir.schedule import Machine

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


def stem_of(path: str | os.PathLike[str]) -> Path:
    stem = Path(path).expanduser()
    if os.fspath(path).endswith(("/", os.sep)) or stem.name in ("", ".."):
        raise ValueError(f"the path must end in the files' name, as 'out/push' does, not be the folder {str(path)!r}")
    return stem.with_suffix("") if stem.suffix.lower() in (".o", ".h", ".f90", ".so", ".cu") else stem


def _flags(machine: Machine) -> list[str]:
    return [] if machine.system == "win32" else ["-lm", "-pthread"]


def build_commands(stem: str, machine: Machine, is_cuda: bool) -> tuple[str, str]:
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


def write(name: str, stem: Path, texts: dict[str, str], image: bytes, machine: Machine) -> Exported:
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

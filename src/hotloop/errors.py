"""Source locations, and the error that points at them."""

import linecache
import os
import sys
from typing import NamedTuple


def cell_name(file: str) -> str | None:
    """Return what IPython calls the cell that has this file's name, such as "Cell In[3]"."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    label = shell and shell.compile.format_code_name(file)
    return " ".join(label) if label else None


def short_name(file: str) -> str:
    return (cell_name(file) or os.path.basename(file)).removeprefix("Cell ")


def printable(text: str) -> str:
    """Source and names are the user's, and may hold escape codes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _is_plumbing(file: str) -> bool:
    """Whether a file is hotloop's, or that of IPython, which has its own `open`."""
    folders = (getattr(sys.modules.get(name), "__path__", ()) for name in ("hotloop", "IPython"))
    return any(file.startswith(each + os.sep) for paths in folders for each in paths)


class Location(NamedTuple):
    """A place in the user's source, with the call that led there."""

    file: str
    line: int
    column: int = 0
    caller: "Location | None" = None

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).rstrip()

    def _place(self, before_file: str = "") -> str:
        return (cell_name(self.file) or f'{before_file}"{self.file}"') + f", line {self.line}"

    def describe(self) -> str:
        if self.caller and _is_plumbing(self.file):
            return self.caller.describe()
        lines = [f"  {self._place('File ')}"]
        if text := self.text:
            # The parser counts columns in UTF-8 bytes.
            column = len(text.encode()[: self.column].decode(errors="ignore"))
            indent = len(text) - len(text.lstrip())
            lines += [f"    {text.lstrip()}", "    " + " " * max(column - indent, 0) + "^"]
        caller = self.caller
        while caller:
            lines.append(f"  called from {caller._place()}: {caller.text.strip()}")
            caller = caller.caller
        return "\n".join(lines)


class DeviceError(RuntimeError):
    """A device cannot be used, or its driver has failed. The message says what to install, if that would help."""


class CompileError(Exception):
    """hotloop cannot give this function's exact behaviour, and says what to do instead."""

    def __init__(self, problem: str, remedy: str, at: Location | None = None) -> None:
        super().__init__(problem, remedy, at)
        self.problem, self.remedy, self.at = problem, remedy, at

    def __str__(self) -> str:
        place = f"\n{self.at.describe()}" if self.at else ""
        return f"{self.problem}{place}\nWay out: {self.remedy}"


def after_conversion(things: tuple[object, ...], remedy: str) -> str:
    """Put a better way out first if there is another library's array, whose own code can seldom be compiled."""
    for kind in map(type, things):
        if hasattr(kind, "__array__") and kind.__module__.partition(".")[0] not in ("numpy", "hotloop"):
            return f"pass `np.asarray(x)` in place of the {kind.__name__}, or else {remedy}"
    return remedy


class DatabaseError(ValueError):
    """A tuning database, an exported file or a server's answer cannot be used. Nothing of it has been changed."""

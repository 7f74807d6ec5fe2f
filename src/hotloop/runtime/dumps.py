"""The files that `HOTLOOP_DUMP` asks for: the program after each pass, and the final code."""

import os
import re
import tempfile
import warnings
from pathlib import Path

from hotloop.backends.llvm.target import assembly_of
from hotloop.diagnostics import dump_folder
from hotloop.ir.printer import format_program
from hotloop.ir.program import Program
from hotloop.ir.schedule import Machine


class Dump:
    """One compile's files, in a new folder under the one that the variable names."""

    def __init__(self, name: str) -> None:
        self.root, self.stem = dump_folder(), re.sub(r"\W", "", name)[:64]
        self.folder: Path | None = None
        self.steps = 0

    def program(self, step: str, program: Program) -> None:
        if self.root:
            self._write(f"{self.steps:02}-{step}.txt", format_program(program))
            self.steps += 1

    def code(self, text: str, machine: Machine) -> None:
        if self.root:
            self._write("code.ll", text)
            self._write("code.s", assembly_of(text, machine))

    def _write(self, name: str, text: str) -> None:
        if not self.root:
            return
        try:
            if self.folder is None:
                os.makedirs(self.root, exist_ok=True)
                self.folder = Path(tempfile.mkdtemp(prefix=f"{self.stem}-", dir=self.root))
            (self.folder / name).write_text(text + "\n", encoding="utf-8")
        except OSError as error:
            warnings.warn(f"HOTLOOP_DUMP must name a folder that can be written: {error}", stacklevel=1)
            self.root = None

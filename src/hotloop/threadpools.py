"""Showing the thread pool to threadpoolctl, whether that is imported before hotloop or after it.

Importing it here would add a tenth to a warm start.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):
        return
    # threadpoolctl finds pools by the shared libraries that are loaded, and LLVM's is the one that hotloop has.
    from hotloop.runtime import kernel, native, threads

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "hotloop"
        filename_prefixes = ("libllvmlite", "llvmlite")

        def get_num_threads(self) -> int:
            return native.thread_count()

        def set_num_threads(self, num_threads: int) -> None:
            kernel.set_threads(min(max(num_threads, 1), threads.MOST_THREADS))

        def get_version(self) -> str:
            return str(sys.modules["hotloop"].__version__)

    threadpoolctl.register(Controller)


class _Finder:
    """Lets the other finders find threadpoolctl, and registers once it has run."""

    is_finding = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "threadpoolctl" or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_finding = False
        if spec:
            run = spec.loader.exec_module

            def run_and_register(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    _register(module)

            spec.loader.exec_module = run_and_register
        return spec  # type: ignore[no-any-return]


def show_to_threadpoolctl() -> None:
    if sys.modules.get("threadpoolctl"):
        _register(sys.modules["threadpoolctl"])
    else:
        sys.meta_path.insert(0, _Finder())

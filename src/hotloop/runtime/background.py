"""The background compiler: each job runs in a subprocess of low priority, and a thread waits for it.

In this process a compile would hold the GIL, and an error in LLVM would abort it. The subprocess
gets only data, imports nothing of the user's, and is killed at exit.
"""

import atexit
import collections
import importlib
import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hotloop.cache import keys
from hotloop.diagnostics import note
from hotloop.runtime.locks import compiler_lock

LONGEST_JOB = 120.0
_NICENESS = 10
# The priority drops before anything else is imported.
_START = f"""
import os, sys
hasattr(os, "nice") and os.nice({_NICENESS})
sys.path[:] = sys.argv[1:]
from hotloop.runtime.background import serve
serve()
"""


class Failed(Exception):
    """The job gave no result. That costs only the speed that it might have gained."""


class _State:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        # The first job is the one that is running. Each is with whether it lets later ones go first.
        self.jobs: collections.deque[tuple[Callable[[], None], bool]] = collections.deque()
        self.unsettled: list[weakref.WeakMethod[Callable[[], None]]] = []
        self.thread: threading.Thread | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False


_state = _State()


def submit(job: Callable[[], None], *, last: bool = False) -> None:
    """Have the waiting thread call `job`, which should leave its hard work to `run`. With `last`, others go first."""
    state = _state
    # Python starts no thread while it shuts down.
    with state.changed, suppress(RuntimeError):
        if not state.closed:
            if not state.jobs:
                state.thread = threading.Thread(target=_work, args=(state,), name="hotloop-background", daemon=True)
                state.thread.start()
            yielding = (k for k, (_, yields) in enumerate(state.jobs) if k and yields and not last)
            state.jobs.insert(next(yielding, len(state.jobs)), (job, last))


def when_settling(method: Callable[[], None]) -> None:
    """Have `settle` make a job of a method, if its object is still alive then."""
    with _state.changed:
        _state.unsettled = [*(each for each in _state.unsettled if each()), weakref.WeakMethod(method)]


def settle() -> None:
    wait()
    with _state.changed:
        methods, _state.unsettled = [each() for each in _state.unsettled], []
        for method in filter(None, methods):
            submit(method)
    wait()


def is_busy() -> bool:
    return bool(_state.jobs)


def wait(seconds: float | None = None) -> None:
    state = _state
    with state.changed:
        state.changed.wait_for(lambda: not state.jobs, seconds)


def _work(state: _State) -> None:
    while True:
        with state.changed:
            # Ctrl-C may have struck while `submit` waited for this thread to start.
            if not state.jobs or state.thread is not threading.current_thread():
                return
            job, _ = state.jobs[0]
        try:
            job()
        except Exception as error:
            if not state.closed:
                note(f"a background job failed: {error}")
        with state.changed:
            state.jobs.popleft()
            if state.closed:
                state.jobs.clear()
            state.changed.notify_all()
            if not state.jobs:
                return


@contextmanager
def unless_exiting() -> Iterator[None]:
    """Hold the compiler's lock. A job must not be inside LLVM when the process tears that down."""
    with compiler_lock:
        if _state.closed:
            raise Failed("the process is exiting")
        yield


def command(start: str = _START) -> list[str]:
    name = os.path.basename(sys.executable or "").lower()
    if getattr(sys, "frozen", False) or not name.startswith("python"):
        raise Failed("this program has no Python interpreter to start")
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    # A script with the name of a standard module would be imported in its place.
    unwanted = ("", os.path.dirname(os.path.realpath(script)) if script else "")
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    paths = [each for each in sys.path if isinstance(each, str) and each not in unwanted]
    return [sys.executable, "-P", "-c", start, *paths, home]


def process_options() -> dict[str, Any]:
    options: dict[str, Any] = {"env": {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}}
    if sys.platform == "win32":
        options["creationflags"] = subprocess.BELOW_NORMAL_PRIORITY_CLASS | subprocess.CREATE_NO_WINDOW
    else:
        # Ctrl-C then spares it. A new session would do that too, but Linux would give it a full share of the CPU.
        options["process_group"] = 0
    return options


def run(function: str, *arguments: Any, seconds: float = LONGEST_JOB) -> bytes:
    """Return what `function`, written "module:name", returns in a subprocess. The arguments go as JSON."""
    mark = keys.toolchain().encode()
    request = json.dumps([keys.toolchain(), function, arguments]).encode() + b"\n"
    # A fork waits for the lock, so no other child inherits the ends of the pipes that are the subprocess's.
    with unless_exiting():
        pipe, options = subprocess.PIPE, process_options()
        process = _state.process = subprocess.Popen(command(), 0, stdin=pipe, stdout=pipe, stderr=pipe, **options)
    with process:
        try:
            if _state.closed:
                raise Failed("the process is exiting")
            output, errors = process.communicate(request, seconds)
        finally:
            process.kill()
    # The marks set the result apart from what start-up hooks print, and show that it is whole.
    parts = output.split(mark)
    if len(parts) != 3:
        raise Failed(errors.decode(errors="replace").strip().rpartition("\n")[2] or f"status {process.returncode}")
    return bytes(parts[1])


def serve() -> None:
    toolchain, function, arguments = json.loads(sys.stdin.buffer.readline())
    if toolchain != keys.toolchain():
        sys.exit("hotloop, NumPy or LLVM has changed since the program started")
    module, _, name = function.partition(":")
    result = getattr(importlib.import_module(module), name)(*arguments)
    sys.stdout.buffer.write(toolchain.encode() + result + toolchain.encode())
    sys.stdout.flush()
    os._exit(0)


@atexit.register
def _close() -> None:
    _state.closed = True
    if _state.process:
        _state.process.kill()
    # The thread may be linking or storing a result, which takes a few milliseconds.
    wait(0.1)


def _after_fork() -> None:
    """The thread and the subprocess are the parent's."""
    global _state
    if _state.process and _state.process.returncode is None:
        _state.process.returncode = 0
    _state = _State()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

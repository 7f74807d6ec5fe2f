"""The time budget of `tune`, and the bar that shows it."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from hotloop.errors import printable

_SECONDS_BETWEEN_FRAMES = 0.2
# A budget may be infinite, so its shares are those of at most so many seconds.
_LONGEST = 1e6


class Budget:
    """The bar is drawn on standard error, if somebody is watching that, and only between timed calls."""

    def __init__(self, name: str, seconds: float) -> None:
        self.start, self.seconds, self.status, self._drawn = time.monotonic(), seconds, "compiling", 0.0
        console, name = Console(stderr=True), printable(name)
        self._bar = Progress(
            TextColumn("Tuning {task.description}", markup=False),
            BarColumn(24),
            TextColumn("{task.completed:.0f} s, {task.fields[status]}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._task = self._bar.add_task(name, total=seconds if seconds < _LONGEST else None, status=self.status)

    def __enter__(self) -> "Budget":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.live.stop()

    def left(self) -> float:
        return max(self.start + self.seconds - time.monotonic(), 0)

    def has_left(self, share: float) -> bool:
        return self.goes_on() and self.left() >= min(self.seconds, _LONGEST) * share

    def goes_on(self) -> bool:
        spent = time.monotonic() - self.start
        if spent > self._drawn + _SECONDS_BETWEEN_FRAMES:
            self._drawn = spent
            self._bar.update(self._task, completed=spent, status=self.status, refresh=True)
        return spent < self.seconds

"""Built kernels, the caches that hold them, and their variants for the integers that stay the same."""

import functools
import operator
import re
import time
from collections.abc import Sequence
from typing import Any

from hotloop.backends.gpu.dialects import DIALECTS, word
from hotloop.cache import Cache, keys
from hotloop.diagnostics import note, switch
from hotloop.runtime.gpu.driver import Driver
from hotloop.runtime.variants import Variants
from hotloop.runtime.watcher import HOT_SECONDS

HOT_LAUNCHES, MOST_VARIANTS = 200, 3
# By platform, device, driver, precision and a digest of the kernel.
binaries = Cache[bytes]("binaries", 16 << 20, weigh=len, codec=(bytes, bytes))
# By the number of the context, and the kernel's source.
programs: "Cache[Program]" = Cache("programs", 1024)


def key_of(driver: Driver, source: str) -> tuple[str, ...]:
    return *driver.identity, "float64" if "double" in source else "float32", keys.digest(source)


class Program:
    """The device's compiler folds constants exactly, so a variant gives the general kernel's bits."""

    def __init__(self, driver: Driver, source: str) -> None:
        self.driver, self.source, start = driver, source, time.perf_counter()
        binary, origin = binaries.obtain(key_of(driver, source), lambda _: driver.compile(source))
        self.general = driver.load(binary)
        how = "compiled" if origin == "built" else f"loaded from {origin}"
        note(f"a kernel for {driver.device.name}: {how} in {(time.perf_counter() - start) * 1e3:.0f} ms")
        if Variants._recorder:
            Variants._recorder.note_apart("compile", driver.device.name, start)
        # Each has a function that picks the folded words, their values, and the loaded kernel.
        self.variants: list[tuple[Any, Any, Any]] = []
        # It would fold a call of the library by the host's library, though.
        folds_exactly = not re.search(r"\b(sin|cos|tan)f?\(", source)
        self.requests = 0 if folds_exactly and switch("HOTLOOP_AUTO_SPECIALIZE", default=True) else MOST_VARIANTS
        self.steady: dict[int, int] | None = None
        self.launches, self.since = 0, time.monotonic()

    def kernel_for(self, words: Sequence[int], integers: int) -> Any:
        """The first of the words are `integers`. Call this with the context's lock held."""
        for pick, values, kernel in self.variants:
            if pick(words) == values:
                return kernel
        if self.requests < MOST_VARIANTS:
            self._watch(words, integers)
        return self.general

    def _watch(self, words: Sequence[int], integers: int) -> None:
        seen = enumerate(words[:integers]) if self.steady is None else self.steady.items()
        steady = {position: value for position, value in seen if words[position] == value}
        if steady != self.steady:
            self.steady, self.launches, self.since = steady, 0, time.monotonic()
        self.launches += 1
        if not steady:
            self.requests = MOST_VARIANTS
        elif self.launches >= HOT_LAUNCHES and time.monotonic() - self.since >= HOT_SECONDS:
            from hotloop.runtime import background

            # It is not asked for again unless one of these changes.
            self.requests, self.since = self.requests + 1, float("inf")
            background.submit(functools.partial(self._specialize, steady))

    def _specialize(self, steady: dict[int, int]) -> None:
        from hotloop.runtime import background

        source, suffix = self.source, DIALECTS[self.driver.device.dialect].long_suffix
        for position, value in steady.items():
            source = source.replace(word(position), f"{value + 1}{suffix} - 1" if value < 0 else f"{value}{suffix}")
        function, argument = self.driver.compiler
        binary, _ = binaries.obtain(key_of(self.driver, source), lambda _: background.run(function, source, argument))
        with background.unless_exiting():
            pick = operator.itemgetter(*steady)
            self.variants.append((pick, pick(steady), self.driver.load(binary)))
        note(f"a kernel for {self.driver.device.name}: specialized for {len(steady)} integers that stay the same")

"""Fit the cost model's weights to timings of random schedules of generated pipelines.

    python tools/fit_cost_model.py compile FOLDER 0:120     # pipelines by their seeds
    python tools/fit_cost_model.py time FOLDER 30           # for so many seconds on a quiet machine, until none is left
    python tools/fit_cost_model.py fit FOLDER [--write]

A quarter of the pipelines are held out of the fit, and judge it. `--write` replaces `schedule/weights.py`.
"""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
from random_pipelines import KINDS, pipeline_of, random_choices
from scipy import optimize, stats

import hotloop
from hotloop.backends.llvm.target import compile_object, host_machine
from hotloop.ir import serialize
from hotloop.ir.schedule import loops_of
from hotloop.options import DEFAULTS
from hotloop.runtime import codes, compiler, cores
from hotloop.runtime.locks import compiling
from hotloop.runtime.traced import trace_call
from hotloop.schedule import model
from hotloop.schedule.choices import Choices
from hotloop.schedule.features import FEATURES, Extractor
from hotloop.schedule.memo import Memo

SCHEDULES = 8
_PASSES, _ROUNDS, _TURN_SECONDS, _LONG_CALL = 2, 3, 0.002, 0.025
# An error in the order of one pipeline's schedules counts this much more than one that they all share.
_ORDER = 3
# In nanoseconds, from what such processors do; an instruction is 0.1. A weight that the samples say little about
# stays near its guess, by `_PULL`.
GUESSES = {
    "strided": 0.5, "gathered": 1, "scattered": 1, "stalls": 0.25, "spills": 0.5, "passes": 0.3, "starts": 3,
    "row_starts": 0.5, "calls": 10, "allocations": 30, "forks": 1000, "tasks": 50, "borders": 20,
    "bytes_past_l1": 0.003, "bytes_past_l2": 0.01, "bytes_past_l3": 0.02, "shared_bytes": 0.01,
    "unprefetched_bytes": 0.005, "stretches_past_l1": 0.5, "stretches_past_l2": 3, "stretches_past_l3": 30,
}  # fmt: skip
_PULL = 0.1


def compile_samples(folder: Path, seed: int) -> None:
    pipeline, generator, samples = pipeline_of(seed), random.Random(seed), {}
    function, arguments = pipeline.function(), pipeline.arguments(0)
    traced = trace_call(function, arguments, {}, DEFAULTS)
    for attempt in range(2 * SCHEDULES):
        choices = random_choices(generator) if attempt else Choices()
        found, table = compiler.translate(function, arguments, {}, choices=choices), serialize.Table()
        if found.text not in samples and len(samples) < SCHEDULES:
            samples[found.text] = {
                "image": compile_object(found.text, found.machine).hex(),
                "constants": serialize.dump(found.constants, traced.table),
                "program": serialize.dump((found.program, found.schedule), table, extend=True),
                "descriptions": table.descriptions,
                "changes": {each.name: each.value for each in found.decisions if each.value != each.greedy},
            }
        if len(samples) == SCHEDULES:
            break
    (folder / f"{seed}.samples").write_text(json.dumps(list(samples.values())))


def time_samples(path: Path) -> None:
    """The schedules take turns, and the least time of each counts."""
    pipeline, samples, rows = pipeline_of(int(path.stem)), json.loads(path.read_text()), []
    function, kernels = pipeline.function(), []
    first = trace_call(function, pipeline.arguments(0), {}, DEFAULTS)
    with compiling():
        for sample in samples:
            variant = codes.link(bytes.fromhex(sample["image"]), serialize.load(sample["constants"], first.table))
            kernels.append(hotloop.Kernel(function))
            kernels[-1]._keep((variant,))
    for size in range(len(pipeline.shapes)):
        arguments, least = pipeline.arguments(size), [np.inf] * len(kernels)
        traced = trace_call(function, arguments, {}, DEFAULTS)
        if traced.text != first.text or not all(each._variants[0].accepts(arguments, {}) for each in kernels):
            continue
        kernels[0](*arguments)
        for turn in range(_ROUNDS):
            for number, kernel in enumerate(kernels):
                end = time.perf_counter() + _TURN_SECONDS * (turn < 2 or least[number] < _LONG_CALL)
                while (start := time.perf_counter()) < end:
                    kernel(*arguments)
                    least[number] = min(least[number], time.perf_counter() - start)
        rows.append({"examples": traced.table.examples, "threads": cores.default_count(), "seconds": least})
    with path.with_suffix(".times").open("a") as times:
        print(json.dumps(rows), file=times)


def passes_over(path: Path) -> list[Any]:
    times = path.with_suffix(".times")
    return list(map(json.loads, times.read_text().splitlines())) if times.exists() else []


def races_in(path: Path) -> list[tuple[list[Any], list[float]]]:
    """Return, for each size of a pipeline, its schedules' features and times."""
    samples, races = json.loads(path.with_suffix(".samples").read_text()), []
    for row, *again in zip(*passes_over(path), strict=True):
        features = []
        for sample in samples:
            table = serialize.Table.of_stand_ins(sample["descriptions"], row["examples"])
            with compiling():
                program, plans = serialize.load(sample["program"], table)
                # The last parameter is the stored copy of the variable for the threads.
                inputs = {**table.values(), program.parameters[-1]: row["threads"]}
                extractor = Extractor(host_machine(), inputs, row["threads"], Memo())
                plans = dict(zip(loops_of(program.body), plans, strict=True))
                features.append(model.Prediction(extractor, program.body, plans).features)
        races.append((features, np.min([each["seconds"] for each in (row, *again)], axis=0)))
    return races


class Samples:
    def __init__(self, races: list[tuple[list[Any], list[float]]]) -> None:
        self.features = np.array([table.sum(axis=0) for features, _ in races for table in features])
        self.measured = np.log(np.concatenate([seconds for _, seconds in races]) * 1e9)
        self.races = np.repeat(range(len(races)), [len(seconds) for _, seconds in races])

    def predicted(self, parameters: Any) -> Any:
        return np.log(self.features @ parameters[:-1] + parameters[-1])

    def errors(self, parameters: Any) -> Any:
        errors = self.predicted(parameters) - self.measured
        shared = (np.bincount(self.races, errors) / np.bincount(self.races))[self.races]
        return np.concatenate([errors - shared, shared / _ORDER])

    def fit(self) -> Any:
        guesses = np.array([*(GUESSES.get(name, 0.1) for name in FEATURES), 300])

        def errors(logarithms: Any) -> Any:
            return np.concatenate([self.errors(guesses * np.exp(logarithms)), _PULL * logarithms])

        found = optimize.least_squares(errors, np.zeros(len(guesses)), loss="soft_l1", f_scale=0.1)
        return guesses * np.exp(found.x)

    def report(self, parameters: Any) -> str:
        predicted, measured = self.predicted(parameters), self.measured
        races = [(predicted[self.races == k], measured[self.races == k]) for k in np.unique(self.races)]
        within = [stats.spearmanr(*each).statistic for each in races if np.ptp(each[0]) and len(each[0]) > 2]
        lost = np.exp(np.mean([[y[0] - y.min(), y[x.argmin()] - y.min()] for x, y in races], axis=0))
        return (
            f"{len(measured)} timings. Rank correlation {stats.spearmanr(predicted, measured).statistic:.3f} over all, "
            f"and within one pipeline and size {np.mean(within):.2f} (median {np.median(within):.2f}). "
            f"Median error {np.expm1(np.median(abs(predicted - measured))):.0%}. "
            f"Over the fastest of its schedules, greedy takes {lost[0]:.2f}x and the model's choice {lost[1]:.2f}x."
        )


def write(parameters: Any) -> None:
    *weights, call = parameters
    lines = [
        f'"""Fitted on {host_machine().cpu} by `tools/fit_cost_model.py`, which writes this file."""\n',
        f"CALL = {call:.1f}\nNANOSECONDS = {{",
        *(f'    "{name}": {float(f"{round(x, 6):.3g}")},' for name, x in zip(FEATURES, weights, strict=True)),
        "}\n",
    ]
    Path(model.__file__).with_name("weights.py").write_text("\n".join(lines))


def agreement(folder: Path) -> float:
    """The noise of the timings bounds what any model can reach."""
    pairs = (pair for path in folder.glob("*.times") for pair in zip(*passes_over(path)[:2], strict=True))
    return np.mean([stats.spearmanr(a["seconds"], b["seconds"]).statistic for a, b in pairs if len(a["seconds"]) > 2])


def is_held_out(seed: int) -> bool:
    return seed // len(KINDS) % 4 == 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["compile", "time", "fit"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("amount", nargs="?")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(exist_ok=True)
    if options.step == "compile":
        for seed in range(*map(int, (options.amount or "0:120").split(":"))):
            if not (folder / f"{seed}.samples").exists():
                compile_samples(folder, seed)
    elif options.step == "time":
        end = time.monotonic() + float(options.amount or "inf")
        # The passes over one pipeline are far apart, so that a slow spell spoils only one.
        paths = sorted(folder.glob("*.samples"))
        waiting = [each for done in reversed(range(_PASSES)) for each in paths if len(passes_over(each)) <= done]
        while waiting and time.monotonic() < end:
            time_samples(waiting.pop())
        print(f"{len(waiting)} timings of pipelines are left")
    else:
        races = [(int(path.stem), each) for path in sorted(folder.glob("*.times")) for each in races_in(path)]
        fitted, judging = (Samples([x for seed, x in races if is_held_out(seed) == side]) for side in (False, True))
        parameters = fitted.fit()
        print(f"Fitted: {fitted.report(parameters)}\nHeld out: {judging.report(parameters)}")
        print(f"Two passes of timing have a rank correlation of {agreement(folder):.2f} within one pipeline and size.")
        if options.write:
            write(parameters)


if __name__ == "__main__":
    main()

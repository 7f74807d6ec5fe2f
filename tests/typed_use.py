"""mypy checks this file. It reports an `ignore` that is not needed, so each of those is a call that it must reject."""

from typing import Any, assert_type

import hotloop


@hotloop.jit
def bare(x: float, *, steps: int = 1) -> float:
    return x * steps


@hotloop.jit(math="fast")
def with_options(name: str) -> int:
    return len(name)


class Model:
    @hotloop.jit
    def energy(self, x: float) -> float:
        return x * x


@hotloop.vectorize(signature="(n)->()")
def first(row: Any) -> Any:
    return row[0]


def right() -> None:
    assert_type(bare(1.0, steps=2), float)
    assert_type(with_options("a"), int)
    assert_type(Model().energy(1.0), float)
    assert_type(Model().energy.with_schedule({})(1.0), float)
    assert_type(Model().energy.tune(1.0), dict[str, int])
    assert_type(Model.energy(Model(), 1.0), float)
    assert_type(bare.with_schedule({})(1.0), float)
    assert_type(bare.__name__, str)
    assert_type(bare.stats().calls, int)
    assert_type(first.nout, int)
    first([[1.0]], axis=0)


def wrong() -> None:
    bare("1")  # type: ignore[arg-type]
    bare(1.0, step=2)  # type: ignore[call-arg]
    bare.explain()  # type: ignore[call-arg]
    Model().energy("1")  # type: ignore[arg-type]
    hotloop.jitt(bare)  # type: ignore[attr-defined]

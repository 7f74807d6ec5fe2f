"""float16, structured dtypes, views as other dtypes, and arrays that are mapped from files."""

import numpy as np
import pytest
from oracle import agree, assert_same, random

import hotloop

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)
PARTICLE = np.dtype(
    [("alive", "?"), ("mass", "f4"), ("position", "f8", 3), ("inner", [("tag", ">i2")]), ("name", "U3")]
)


def particles(count=20):
    made = np.zeros(count, PARTICLE)
    made["alive"], made["mass"], made["position"] = random(count) > 0, random(count), random(count, 3)
    made["inner"]["tag"], made["name"] = np.arange(count), "abc"
    return made


@pytest.mark.parametrize(
    "function",
    [
        lambda h: (h.astype(np.float32), h.astype("f8").astype("f2"), -h, h > 1, np.isnan(h)),
        lambda h: h * h[::-1] + 0.1 - h / 3,
        lambda h: (np.sqrt(h), np.floor(h), np.maximum(h, 1), np.where(h < 0, h, 1), h + np.int8(3), h + np.float32(1)),
        lambda h: (np.cumsum(h[:15000]), h[:15000].sum(), h[:64] @ h[15000:15064], np.spacing(h), h.max()),
        lambda h: (h[15000] * h[15001] + 1, float(h[77]), np.float16(len(h) / 7), np.full(3, 0.1, np.float16)),
        lambda h: [v * 3 for v in h[15000:15050]],
        lambda h: (h.astype(">f2") * 2, h.view(np.uint16) >> 1, np.concatenate([h, h[:5]])),
    ],
)
def test_every_half(function):
    assert agree(function, EVERY_HALF, ulps=0) is None


def test_rounding_to_half_happens_once():
    exact = EVERY_HALF[:0x7C00].astype(np.float64)
    ties = (exact + np.append(exact[1:], 65536)) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e300, 1e-300, -0.0]])
    assert agree(lambda x: (x.astype(np.float16), x.astype(np.float32).astype(np.float16)), values, ulps=0) is None


def test_half_is_rounded_at_each_step_and_fused():
    def total(h, start):
        for v in h:
            start += v
        return start

    assert agree(total, np.ones(5000, np.float16), np.float16(0.5), ulps=0) is None
    kernel = hotloop.jit(lambda h: h * h + 1)
    assert "Python" not in repr(kernel.explain(EVERY_HALF))


def by_field(p):
    p["position"] += p["mass"][:, None] * 0.5
    p["inner"]["tag"][::2] = 7
    return p["mass"], p[2:5], p["position"][p["alive"]].sum(axis=0), len(p), p.shape


def by_record(p):
    total = 0.0
    for i, record in enumerate(p):
        if record["alive"]:
            record["mass"] *= 2
            total += p[i]["position"][1] * record[1] + p[i]["inner"]["tag"]
    return total, p[3]["position"]


def by_numpy(p):
    made = np.zeros(len(p), [("a", "f8"), ("b", "i4")])
    made["a"] = p["mass"]
    made[0] = (1.5, 2)
    p[1] = p[2]
    return made, np.sort(made, order="a")["a"] * 2, p[p["alive"]]["mass"], p == p[::-1], p["name"] == "abc", p.copy()


@pytest.mark.parametrize("function", [by_field, by_record, by_numpy, lambda p: p["charge"], lambda p: p + 1])
def test_structured_arrays(function):
    agree(function, particles(), ulps=16)
    assert (
        function is by_numpy
        or function.__name__ == "<lambda>"
        or "Python" not in repr(hotloop.jit(function).explain(particles()))
    )


def test_record_arrays():
    def heavier(p):
        p.mass *= 2
        for record in p[1:]:
            record.mass += record.position[0]
        return p[0].mass, p.position, p[:2].mass

    ours, theirs = (particles().view(np.recarray) for _ in range(2))
    np.testing.assert_equal(hotloop.jit(heavier)(ours), heavier(theirs))
    np.testing.assert_array_equal(ours, theirs)


def test_other_dtypes_go_to_numpy():
    days = np.arange("2026-01-01", "2026-01-09", dtype="M8[D]")
    assert agree(lambda d, x: (d[1:] - d[0]).astype(float) * x[1:], days, random(8)) is None
    assert agree(lambda x: (x.astype(np.longdouble).sum() / 3, x.astype(np.longdouble) * 2), random(8)) is None


def test_views_as_other_dtypes():
    def halve(x):
        y = x * 2
        y.view(np.int64)[:] -= 1 << 52
        return y + 1, x.view(np.uint8).sum(), x.view(np.complex128), (x + 0).view("u8")[0]

    assert agree(halve, random(8)) is None


def test_view_that_moves_with_the_loop():
    def scale_rows(a):
        for i in range(len(a)):
            row = a[i].view(np.int64)
            row[0] += row[1]

    assert agree(scale_rows, random(9, 6) * 1e-310) is None


def test_memory_mapped_file(tmp_path):
    def scale(m):
        m[1:] *= 2
        m.flush()
        return m.sum() + m[0]

    mapped = np.memmap(tmp_path / "données", np.float32, "w+", shape=100)
    mapped[:] = 1
    assert hotloop.jit(scale)(mapped) == 200
    assert np.fromfile(tmp_path / "données", np.float32).sum() == 199
    with pytest.raises(ValueError, match="read-only"):
        hotloop.jit(scale)(np.memmap(tmp_path / "données", np.float32, "r"))


def test_array_past_four_gigabytes(tmp_path):
    def ends(m):
        m[-1] = 3
        m[:: 2**30] += 1
        return m[len(m) - 1], m[2**32], m[2**32 - 5 :].sum()

    assert hotloop.jit(ends)(np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=2**32 + 9)) == (3, 1, 4)


def halves(*shape, seed=0):
    return random(*shape, dtype=np.float16, seed=seed)


@pytest.mark.parametrize("shape", [(7, 5), (300, 40), (3000, 1), (1, 3000), (2500, 3)])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda a: np.repeat(a, 2, 1)[:, ::2]])
def test_totals_of_halves_round_where_numpy_does(shape, layout):
    def totals(h):
        sums = h.sum(0), h.sum(1, keepdims=True), h.mean(), h.mean(0), np.trace(h), h.sum(dtype=np.float32)
        return *sums, h.cumsum(0), np.add.accumulate(h, 1), np.ptp(h, 0), np.fmin.reduce(h, 1), h.argmax(0), h.any(1)

    # These sums are exact in float32, so any difference is a rounding too many or too few.
    values = layout(np.abs(np.round(halves(*shape) * 4) / 4))
    assert agree(totals, values, ulps=0) is None
    assert "Python" not in repr(hotloop.jit(totals).explain(values))


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.subtract, np.divide, np.maximum, np.fmin])
def test_running_totals_of_halves_round_every_step(ufunc):
    others = np.random.default_rng(0).permuted(np.tile(EVERY_HALF, (3, 1)), axis=1)
    with np.errstate(all="ignore"):
        near = np.stack([EVERY_HALF, EVERY_HALF * 2.0**-11, np.roll(EVERY_HALF, 1)])
    for rows in (others, near):
        assert agree(lambda h: ufunc.accumulate(h), rows, ulps=0) is None


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a @ b.T, np.matmul(a, b[0]), a[0].dot(b[1]), np.vecdot(a, b, axis=0), np.inner(a, b)),
        lambda a, b: (np.tensordot(a, b), np.outer(a[0], b[0]), a @ b.T.astype(np.float32), np.vdot(a, b)),
        lambda a, b: (np.einsum("ij,ij->j", a, b), a.sum(), a[:, ::2].sum(), a.sum(1, initial=3), a.prod(0)),
        lambda a, b: (a.max(initial=9), a.sum(0, where=b > 1), a[:0].sum(0), a.std(), np.nanmax(a), (a > 0).sum()),
    ],
)
def test_contractions_and_other_reductions_of_halves(function):
    a, b = (np.abs(np.round(halves(9, 3000, seed=seed) * 2) / 2) for seed in (0, 1))
    with np.errstate(all="ignore"):
        assert agree(function, a, b, ulps=0) is None


@pytest.mark.parametrize("ufunc", [np.minimum, np.maximum, np.fmin, np.fmax])
def test_an_extreme_of_halves_is_the_first_of_two_zeros(ufunc):
    def extremes(a, b):
        return ufunc(a, b), ufunc.reduce(a, None), ufunc.reduce(a, 0), ufunc.reduce(b, 1), ufunc.accumulate(a, 1)

    kernel = hotloop.jit(extremes)
    for seed in range(4):
        a, b = np.random.default_rng(seed).choice(np.array([0.0, -0.0], np.float16), (2, 9, 70))
        assert agree(extremes, a, b, kernel=kernel, ulps=0) is None


@pytest.mark.parametrize(
    "values",
    [
        np.broadcast_to(np.ones(5000, np.float16), (3, 5000)),
        np.broadcast_to(np.ones(3, np.float16), (5000, 3)),
        np.repeat([[60, -60]], 10_000, 1).astype(">f2"),
        np.full((5000, 3), 100, np.float16),
    ],
)
def test_halves_that_numpy_sums_in_its_own_way(values):
    def totals(a):
        return a.sum(0), a.sum(1), a.mean(0, out=np.zeros(a.shape[1], np.float16))

    with np.errstate(all="ignore"):
        assert_same(hotloop.jit(totals)(values), totals(values), 0)

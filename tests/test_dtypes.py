"""float16, structured dtypes, views as other dtypes, and arrays that are mapped from files."""

import numpy as np
import pytest
from oracle import agree, random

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

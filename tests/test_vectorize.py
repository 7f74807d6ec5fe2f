"""NumPy's own ufuncs are the oracle for calls and methods, and the plain function for values."""

import math
import pickle
import re
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import agree, random

import hotloop
from hotloop import vectorize


def minus(a, b):
    return a - b


def quotient_and_rest(a, b):
    return a // b, a % b


def inner(a, b):
    return (a * b).sum()


def product(a, b):
    return a @ b


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@vectorize
def ramp(x, slope=2.0):
    """Zero, and then a line."""
    return slope * x if x > 0 else 0


@pytest.fixture(params=["compiled", "disabled"])
def mode(request, monkeypatch):
    monkeypatch.setenv("HOTLOOP_DISABLE", str(int(request.param == "disabled")))


def like(theirs, ours, use, *arguments, ulps=4):
    """`use` takes a ufunc and the arguments."""
    return agree(lambda *x: use(theirs, *x), *arguments, kernel=lambda *x: use(ours, *x), ulps=ulps)


A, ROW, MASK = random(5, 7), random(7), random(5, 7, dtype=bool)
INTS = random(5, 7, dtype=np.int8)
CALLS = {
    "broadcast": (lambda f, a, b: f(a[:, :1], b), A, ROW),
    "weak numbers": (lambda f, a, b: (f(a, 0.5), f(3, b), f(b, 0.5), f(a, 1j)), A.astype("f4"), INTS),
    "scalars": (lambda f: (f(1, 2), f(1.0, 2), f(np.float32(1), 2.0), f(np.array(1.0), 2), f(1, 2, out=...)),),
    "lists": (lambda f: (f([1, 2], (3.0, 4)), f(range(3), [[1], [2]])),),
    "empty": (lambda f, a: f(a[:0], a[0]), A.astype("f4")),
    "bytes swapped and halves": (lambda f, a, b: (f(a, a[0]), f(b, b[0])), A.astype(">f8"), A.astype("f2")),
    "out": (lambda f, a, b, c: (f(a, b, out=c), f(b, a, c)), A, ROW, A.astype("f4")),
    "out is an input": (lambda f, a, b: f(a, b, out=(a,)), A, ROW),
    "out overlaps": (lambda f, a: f(a[:-1], a[0], out=a[1:]), A),
    "where": (lambda f, a, c, m: f(a, 1.0, out=c, where=m), A, -A, MASK),
    "listed where": (lambda f, a: f(a, 1.0, out=a, where=[1, 0, 0, 1, 0, 0, 0]), ROW),
    "huge int": (lambda f, a: f(a, 2**70), ROW),
    "where overlaps": (lambda f, a, m: f(a[::-1], 1.0, out=a, where=m[0]), A, MASK),
    "dtype": (lambda f, a, b: (f(a * 14, b * 14, dtype=np.int64), f(a, 0.5 * b, dtype="f4")), INTS, -INTS),
    "unsafe": (lambda f, a, c: f(a, 0.25, out=c, casting="unsafe"), A, INTS),
    "order": (lambda f, a: [f(a.T, 1.0, order=order).strides for order in "KC"], A),
    "masked": (lambda f, a, m: [(x.filled(9), x.mask) for x in [f(np.ma.array(a, mask=m), a[0])]], A, MASK),
    "subclass": (lambda f, a: [type(f(a.view(np.matrix), 1.0, subok=x)) for x in (True, False)], A),
}
WRONG_CALLS = {
    "shapes": (lambda f, a: f(a, a.T), A),
    "small out": (lambda f, a: f(a, a, out=a[0].copy()), A),
    "read-only out": (lambda f, a: f(a, a, out=np.broadcast_to(a, a.shape)), A),
    "list as out": (lambda f, a: f(a, a, out=[0.0] * 7), ROW),
    "lossy out": (lambda f, a, c: f(a, a, out=c), A, INTS),
    "lossy dtype": (lambda f, a: f(a, a, dtype=int), A),
    "casting": (lambda f, a: f(a, a, casting="never"), A),
    "too few": (lambda f, a: f(a), A),
    "too many": (lambda f, a: f(a, a, a, a), A),
    "keyword": (lambda f, a: f(a, a, axis=0), A),
    "unknown keyword": (lambda f, a: f(a, a, colour=0), A),
    "strings": (lambda f, a: f(a, ["a"]), A),
    "float mask": (lambda f, a: f(a, a, where=a, out=a), A),
}
METHODS = {
    "reduce": (lambda f, a: (f.reduce(a), f.reduce(a, 1, keepdims=True), f.reduce([1, 2, 4])), A),
    "reduce from": (lambda f, a, m: f.reduce(a, axis=-1, initial=2, where=m), A, MASK),
    "reduce into": (lambda f, a, c: f.reduce(a * 14, 0, np.int64, c), INTS, np.zeros(7, np.int64)),
    "reduce nothing": (lambda f, a: f.reduce(a[:0]), A),
    "accumulate": (lambda f, a: (f.accumulate(a), f.accumulate(a, axis=1), f.accumulate(a[:0])), A),
    "accumulate along nothing": (lambda f, a: f.accumulate(a, axis=None), A),
    "reduceat": (lambda f, a: f.reduceat(a, [0, 4, 1, 6], axis=1), A),
    "reduceat past the end": (lambda f, a: f.reduceat(a, [0, 7], axis=1), A),
    "outer": (lambda f, a, b: f.outer(a, b), A, ROW),
    "at": (lambda f, a: (f.at(a, [0, 2, 0, -1], a[:4]), f.at(a, [], 1.0)), ROW),
    "at two axes": (lambda f, a: f.at(a, (np.array([1, 1]), slice(2, 5)), 1.5), A),
    "at pairs": (lambda f, a: f.at(a, (np.array([[1], [1]]), np.array([-1, 2])), a[0, :2]), A),
    "at past the end": (lambda f, a: f.at(a, [0, 7], 1.0), ROW),
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("case", [*CALLS, *METHODS])
def test_calls_and_methods_are_numpys(case, mode):
    if case == "scalars" and np.lib.NumpyVersion(np.__version__) < "2.3.0":
        pytest.skip("this NumPy has no `out=...`")
    error = like(np.subtract, vectorize(minus), *{**CALLS, **METHODS}[case], ulps=16)
    assert (error is not None) == case.endswith(("nothing", "past the end"))


@pytest.mark.parametrize("case", WRONG_CALLS)
def test_wrong_calls_fail_as_numpys(case):
    assert like(np.subtract, vectorize(minus), *WRONG_CALLS[case])


def test_several_results(mode):
    ours = vectorize(quotient_and_rest)
    assert (ours.nin, ours.nout, ours.nargs, ours.signature) == (2, 2, 4, None)
    assert not like(np.divmod, ours, lambda f, a, c: (f(a, 3), f(a, 4, out=(None, c)), f(7, 2)), INTS, INTS + 1)


CUBE = random(3, 5, 6)
ROWS = {
    "broadcast": (lambda f, a: (f(a, a[0, 0]), f(a[0, 0], a[0, 1]), f(a[:0], a[0])), CUBE),
    "axis": (lambda f, a: (f(a, a, axis=1), f(a, a, axis=0, keepdims=True)), CUBE),
    "axes": (lambda f, a: f(a, a[0].T, axes=[(-1,), 0]), CUBE),
    "out overlaps": (lambda f, a: f(a, a[0], out=a[::-1, :, 0]), CUBE),
    "wrong extent": (lambda f, a: f(a, a[..., :1]), CUBE),
    "wrong scalar": (lambda f, a: f(a, 1.0), CUBE),
    "wrong axis": (lambda f, a: f(a, a, axis=3), CUBE),
    "wrong mask": (lambda f, a: f(a, a, where=True), CUBE),
}


@pytest.mark.parametrize("case", ROWS)
def test_rows_are_numpys(case):
    error = like(np.vecdot, vectorize(inner, "(n), (n) -> ()"), *ROWS[case], ulps=16)
    assert (error is not None) == case.startswith("wrong")


def test_matrices_on_any_axes(mode):
    ours, axes = vectorize(product, "(m,n),(n,p)->(m,p)"), [(0, 2), (2, 1), (2, 0)]
    assert (ours.nin, ours.nout, ours.signature) == (2, 1, "(m,n),(n,p)->(m,p)")
    assert not like(np.matmul, ours, lambda f, a, b: f(a, b, axes=axes), CUBE, random(5, 2, 6), ulps=16)


def test_fixed_and_new_dimensions():
    turned = vectorize(lambda v: (v[1], -v[0]), "(2)->(2)")
    assert_array_equal(turned(A[:, :2]), A[:, 1::-1] * [1, -1])
    with pytest.raises(ValueError, match="extent 2, not 7"):
        turned(A)
    assert_array_equal(vectorize(np.diff, "(n)->(m)")(A), np.diff(A))
    with pytest.raises(ValueError, match="extent 7, not 6"):
        vectorize(lambda row: row[1:], "(n)->(n)")(A)
    with pytest.raises(hotloop.CompileError, match="may differ from row to row"):
        vectorize(lambda row: row[row > 0], "(n)->(m)")(A)


def test_loops_run_on_vectors_and_threads():
    ours, n = vectorize(collatz), np.arange(20_000).reshape(100, 200)
    assert_array_equal(ours(n)[::9], np.vectorize(collatz)(n[::9]), strict=True)
    assert re.search(r"on threads.*\n?.*lanes", str(ours.explain(n)))


def test_working_in_place_needs_no_copy_and_serves_only_that_case():
    ours, x = vectorize(minus), np.arange(9.0)
    report = str(ours.explain(x, 1.0, out=x))
    assert "No temporary" in report and "lanes" in report
    assert ours(x, 1.0, out=x).tolist() == list(range(-1, 8))
    assert ours(x[:-1], 1.0, out=x[1:]).tolist() == list(range(-2, 6))


def test_types_join_over_branches_and_defaults_stay_weak(mode):
    x = np.array([-1, 2], np.float32)
    assert_array_equal(vectorize(ramp)(x), np.array([0, 4], np.float32), strict=True)
    assert_array_equal(vectorize(ramp)(slope=[[1], [3]], x=x), [[0, 2], [0, 6]])


def test_a_returned_int_must_fit_the_other_paths_dtype(mode):
    flagged = vectorize(lambda x: x if x < 9 else -1)
    assert_array_equal(flagged(np.array([1, 9], np.int8)), np.array([1, -1], np.int8), strict=True)
    with pytest.raises(OverflowError):
        flagged(np.array([1, 9], np.uint8))


def test_a_python_float_follows_numpys_rules():
    assert vectorize(lambda a, b: a / b)(1.0, 0.0) == np.inf


def test_masked_elements_are_not_computed():
    root, x = vectorize(math.sqrt), np.array([4.0, -1.0])
    with pytest.raises(ValueError, match="math domain error|nonnegative"):  # noqa: RUF043
        root(x)
    assert root(x, where=x > 0).tolist() == [2, 0]
    masked = np.ma.masked_less(x, 0)
    assert root(masked).tolist() == [2, None]
    assert root(np.ma.masked) is np.ma.masked
    assert root(masked[::-1], out=np.ma.masked_all(2)).tolist() == [None, 2]
    for call in (lambda: root(masked, out=x), lambda: vectorize(minus).reduce(masked)):
        with pytest.raises(TypeError, match="masked"):
            call()
    with pytest.raises(TypeError, match="masked"):
        vectorize(inner, "(n),(n)->()")(masked, masked)


@dataclass
class Spring:
    stiffness: float

    @vectorize
    def force(self, x, *, table):
        return -self.stiffness * x * table[-1]


def test_objects_and_keyword_only_arguments_are_shared():
    assert_allclose(Spring(3.0).force(A, table=np.arange(3.0)), -6 * A)


def test_identity_and_several_axes():
    digits = vectorize(lambda total, digit: 10 * total + digit, identity=0)
    assert digits.reduce([[1, 2], [3, 4]], axis=None) == 1234
    assert digits.reduce(np.empty((0, 2), int)).tolist() == [0, 0]
    assert vectorize(lambda a, b: a / b).accumulate([1, 2, 4]).tolist() == [1, 0.5, 0.125]
    with pytest.raises(ValueError, match="two numbers"):
        vectorize(collatz).reduce([1, 2])


def test_inside_kernels_and_derivatives():
    less = vectorize(minus)

    def loss(x):
        return (ramp(x, 3.0) ** 2).sum() + less.reduce(x[0]) * less.nin + ramp(x[0, 0])

    assert_allclose(hotloop.jit(loss)(A), loss(A))
    expected = 18 * np.maximum(A, 0)
    expected[0] += [2 + 2 * (A[0, 0] > 0), *[-2] * 6]
    assert_allclose(hotloop.grad(loss)(A), expected)
    assert hotloop.grad(ramp)(1.5) == 2
    assert "Python" not in str(hotloop.jit(loss).explain(A))


def test_globals_are_never_stale(monkeypatch):
    ours = vectorize(lambda x: minus(x, 1))
    assert ours([3]) == 2
    monkeypatch.setitem(globals(), "minus", lambda a, b: a + b)
    assert ours([3]) == 4


def test_it_keeps_its_name_and_pickles():
    assert (ramp.__name__, ramp.__doc__, repr(ramp)) == ("ramp", "Zero, and then a line.", "<hotloop.Ufunc ramp>")
    assert pickle.loads(pickle.dumps(ramp)) is ramp
    method = pickle.loads(pickle.dumps(vectorize(minus, identity=5).reduce))
    assert method([1, 2]) == 2


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((["float64(float64)"],), TypeError, "Types need no declaring"),
        ((inner, "(n),(n)"), ValueError, "not a valid signature"),
        ((inner, "(n?),(n)->()"), ValueError, "optional dimensions"),
        ((inner, "(n)->(n)"), TypeError, "must return its results"),
        ((lambda *x: 1,), TypeError, "named parameters"),
    ],
)
def test_wrong_definitions(arguments, kind, message):
    with pytest.raises(kind, match=message):
        vectorize(*arguments)


def test_wrong_results():
    with pytest.raises(ValueError, match="single result"):
        vectorize(quotient_and_rest).reduce(ROW)
    with pytest.raises(hotloop.CompileError, match="call `vectorize` outside"):
        hotloop.jit(lambda x: vectorize(minus)(x, x))(ROW)
    with pytest.raises(TypeError, match="must return numbers, not this NoneType"):
        vectorize(lambda x: None)(ROW)
    with pytest.raises(ValueError, match="with no `signature` it must return numbers"):
        vectorize(lambda x: np.array([x, x]))(ROW)


def test_the_types_of_numpys_vectorize_are_explained():
    with pytest.raises(TypeError, match=r"vectorize.*'otypes'. Types need no declaring"):
        hotloop.vectorize(abs, otypes=[float])

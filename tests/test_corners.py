"""Corners of Python where a compiler easily gives another answer without a word."""

import collections
import copy
import ctypes
import dataclasses
import datetime
import enum
import itertools
import math
import random
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from oracle import agree, assert_same

import hotloop
from hotloop.frontend import builder


@dataclasses.dataclass
class Spin:
    sign: int
    following: object = None


class Counted:
    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return x * x

    def __eq__(self, other):
        return self.calls == other.calls


class Level(enum.IntEnum):
    HIGH = 200


def chosen_by_a_library(n):
    random.seed(1)
    spins = [Spin(1) for _ in range(3)]
    for _ in range(n):
        random.choice(spins).sign *= -1
    return [each.sign for each in spins]


def chosen_from_the_callers(agents):
    random.seed(1)
    random.choice(agents)["energy"] += 1
    return [each["energy"] for each in agents]


def function_with_attributes(height):
    def ground(t, y):
        return y[0]

    ground.terminal = True
    return scipy.integrate.solve_ivp(lambda t, y: [y[1], -9.8], (0, 10), [height, 0.0], events=ground).t[-1]


def object_called_back(counted):
    scipy.integrate.quad(counted, 0, 2.0)
    return counted.calls


def lists_changed_by_callbacks(high):
    def residual(x):
        seen.append(x)
        return x * x - 2

    def logged(x, log):
        log.append(x)
        return x * x

    seen, log = [], []
    scipy.optimize.brentq(residual, 0, high)
    scipy.integrate.quad(logged, 0, high, args=(log,))
    return len(seen), len(log), log[0]


def loops_only_on_real_values(rows):
    def life(row):
        count, x = 0, row[0]
        while x > 1e-3:
            x, count = x * row[1], count + 1
        return count

    return np.apply_along_axis(life, 1, rows)


def fitted(x, y):
    return scipy.optimize.curve_fit(lambda t, a, b: a * np.exp(b * t), x, y)[0].round(6)


def solver(y):
    made = scipy.integrate.ode(lambda t, y: -y).set_initial_value(y, 0)
    made.integrate(made.t + 0.25)
    return made.t


def late_binding(x):
    basis = [lambda t: t**k for k in range(3)]  # noqa: B023
    return [each(x) for each in basis]


def snapshots(masses):
    total = 0.0
    for a, b in itertools.chain(itertools.combinations(masses, 2), itertools.pairwise(masses)):
        total += a * b
        masses[1] *= 0.5
    return total, list(itertools.islice(itertools.count(2), 3)), list(itertools.accumulate(masses, max))


def drawn_once(n):
    rng = np.random.default_rng(0)
    return list(zip(*((rng.random(), k) for k in range(n)), strict=True)), rng.random()


def strictly_zipped(a, b):
    for k, _ in enumerate(zip(a, b, strict=True)):
        a[k] = 0


def stops_inside_a_generator(a):
    def first():
        yield next(iter(a))

    return list(first())


def appended_at_the_tail(a):
    head = tail = Spin(0)
    for v in a:
        tail.following = Spin(v)
        tail = tail.following
    return head.following.sign


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (chosen_by_a_library, (5,)),
        (chosen_from_the_callers, ([{"energy": 0}, {"energy": 0}],)),
        (function_with_attributes, (5.0,)),
        (object_called_back, (Counted(),)),
        (lists_changed_by_callbacks, (2.0,)),
        (loops_only_on_real_values, (np.array([[1, 0.5], [1, 0.9]]),)),
        (fitted, (np.arange(5.0), 2 * np.exp(0.3 * np.arange(5.0)))),
        (solver, (np.ones(1),)),
        (late_binding, (2.0,)),
        (snapshots, (np.array([1.0, 2, 4]),)),
        (drawn_once, (3,)),
        (strictly_zipped, (np.ones(3), np.ones(2))),
        (stops_inside_a_generator, (np.ones(0),)),
        (appended_at_the_tail, (np.array([3, 1]),)),
        (lambda a: (a + Level.HIGH, a[0] * Level.HIGH, len(a) * Level.HIGH), (np.array([100], "u1"),)),
        (lambda key: ({0.1: 1}.get(key, -1), key in {0.1, 2}), (np.float32(0.1),)),
        (lambda x: x in [x], (math.nan,)),
        (lambda n: (dict.fromkeys(range(n), 0.0), SimpleNamespace(n=n), sys.stdout.write("")), (2,)),
    ],
)
def test_agrees(function, arguments):
    agree(function, *arguments, ulps=64)


@pytest.mark.parametrize(
    ("change", "read"),
    [
        (lambda thing, a: setattr(thing, "stop", True), lambda thing: thing.stop),
        (lambda thing, a: setattr(a, "shape", (2, 2)), lambda thing: None),
    ],
)
def test_callback_whose_change_would_be_missed_is_refused(change, read):
    def run(thing, a):
        hotloop.callback(change, None, thing, a)
        return read(thing), a.shape

    with pytest.raises(hotloop.CompileError, match="callback"):
        hotloop.jit(run)(SimpleNamespace(), np.zeros(4))


def test_list_that_holds_itself():
    items = [1.5]
    items += [items, items]
    assert hotloop.jit(lambda items: items[1][2][0] * len(items))(items) == 4.5


def test_recursive_generator_is_refused():
    def subsets(items):
        if not items:
            yield []
            return
        for rest in subsets(items[1:]):
            yield from (rest, [items[0], *rest])

    with pytest.raises(hotloop.CompileError, match="cannot be recursive"):
        hotloop.jit(lambda n: sum(map(len, subsets(list(range(n))))))(3)


def test_nan_to_zero_reaches_containers_and_attributes():
    def run(a, thing):
        thing.root = np.sqrt(a)
        return [np.log(a * k) for k in range(1, len(a) + 1)], {i: np.sqrt(a[i]) for i in range(len(a))}

    thing = SimpleNamespace()
    assert_same(hotloop.jit(run, nan_to_zero=True)(-np.ones(1), thing), ([np.zeros(1)], {0: np.float64(0)}), 0)
    assert thing.root.tolist() == [0]


def test_recursion_respects_a_threads_own_stack():
    script = """
import sys, threading, hotloop
@hotloop.jit
def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1) % 1000003
def run():
    try:
        depth(10**6)
    except RecursionError:
        print("raised")
sys.setrecursionlimit(10**9)
print(depth(5000))
run()
threading.stack_size(1 << 20)
threading.Thread(target=run).start()
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert output.split() == ["5000", "raised", "raised"]


def refused(function, *arguments):
    with pytest.raises(hotloop.CompileError) as caught:
        hotloop.jit(function)(*arguments)
    return str(caught.value)


def test_error_shows_the_line_a_caret_the_callers_and_a_way_out():
    def helper(path):
        return 1 + len(open(path).read())

    def outer(path):
        return helper(path) * 2

    problem, place, text, caret, caller, remedy = refused(outer, "é").splitlines()
    assert problem == "`open` is not supported inside a compiled function"
    assert place == f'  File "{__file__}", line {helper.__code__.co_firstlineno + 1}'
    assert text[caret.index("^") :] == "open(path).read())"
    assert caller.endswith(f"line {outer.__code__.co_firstlineno + 1}: return helper(path) * 2")
    assert remedy.startswith("Way out: call it through `hotloop.callback`")


def test_limits_are_named(monkeypatch):
    monkeypatch.setattr(builder, "MOST_STATEMENTS", 5000)

    def nested(n):
        return (lambda x: x) if n == 0 else (lambda x, inner=nested(n - 1): inner(x) + 1)  # noqa: B008

    def grows(x):
        for a in itertools.product(*[(0, 1, 2, 3)] * 9):
            x[a[0]] += x[a[1]]

    assert "more than 40 deep" in refused(nested(50), 1)
    assert "limit is 1,024" in refused(lambda x: (*x, 1), np.ones(2000))
    assert "more than 12 arguments" in refused(lambda x: max(*x[x > 0]), np.ones(20))
    assert "5,000 operations" in refused(grows, np.ones(4))


def test_overlapping_vectors_with_other_strides_are_copied_as_numpy_does():
    def crossing(m, i, j):
        m[i] = m[:, j]
        m[::-1, i] = m[j, ::-1]

    def spreading(a, b):
        a[::2] = b[:5]
        b[1:4] = a[::3][:3]

    kernel = hotloop.jit(crossing)
    for i, j in itertools.product(range(5), repeat=2):
        agree(crossing, np.arange(25.0).reshape(5, 5), i, j, kernel=kernel)
    ours, theirs = np.arange(11), np.arange(11)
    hotloop.jit(spreading)(ours[1:], ours)
    spreading(theirs[1:], theirs)
    assert ours.tolist() == theirs.tolist()


def test_overlapping_vectors_keep_numpy_s_order_under_rebound_names():
    def chosen(m, w, pick, i):
        a = m if pick else w
        a[i] = m[:, 1]

    def passed_on(m, w, steps):
        a = w
        for step in range(steps):
            a[step + 1] = m[:, step]
            a = m

    def from_a_library(m):
        np.lib.stride_tricks.as_strided(m)[3] = m[:, 1]

    def at_computed_places(a, b, starts):
        a[starts[0] :: 2][:4] = b[starts[1] :][:4]

    def recording(x, steps):
        history = np.empty((len(x), steps))
        for step in range(steps):
            x = x * 0.5 + 1
            history[:, step] = x
        return history

    m = np.arange(25.0).reshape(5, 5)
    for pick, i in itertools.product((True, False), (0, 3)):
        agree(chosen, m, -m, pick, i)
    agree(passed_on, m, -m, 4)
    agree(from_a_library, m)
    ours, theirs = np.arange(11), np.arange(11)
    hotloop.jit(at_computed_places)(ours[1:], ours, np.array([0, 1]))
    at_computed_places(theirs[1:], theirs, np.array([0, 1]))
    assert ours.tolist() == theirs.tolist()
    # Arrays that are never one stay fused.
    assert "keeps in registers: x" in str(hotloop.jit(recording).explain(np.ones(99), 9))


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:, :, ::2], np.s_[:, :2], np.s_[::2, :1], np.s_[:, ::-1], np.s_[:0]])
def test_reshape_to_extents_from_data_gives_a_view_when_numpy_does(cut):
    def bump(a, shapes):
        total = 0.0
        for k in range(len(shapes)):
            b = a.reshape(shapes[k, 0], shapes[k, 1], shapes[k, 2])
            b += np.arange(b.size).reshape(b.shape)
            total += b[:, :1, -1:].sum()
        return total

    a = np.zeros((4, 6, 4))[cut]
    sides = range(a.size + 3)
    shapes = [(i, j, a.size // (i * j)) for i in sides for j in sides if i * j and a.size % (i * j) == 0]
    agree(bump, a, np.array(shapes))


Pair = collections.namedtuple("Pair", "first second")


class Base:
    def __add__(self, other):
        return "base"

    def __lt__(self, other):
        return "less"


class Derived(Base):
    def __radd__(self, other):
        return "derived"

    def __gt__(self, other):
        return "greater"


def test_equality_of_values_that_are_no_numbers():
    def compare(a, n, given):
        def inner():
            return n

        dicts = {"x": a[0], "y": n} == {"y": 3, "x": 1.0}, given != {"x": a[1]}, given == {"z": n}, given == [n]
        lists = [a] == [a], (n, a) == (n + 1, a + 1), [(n, None)] == [(3, None)]
        return dicts, lists, a.flat == n, slice(n) == slice(3), inner == inner, inner == n

    kernel = hotloop.jit(compare)
    for n in (3, 4):
        agree(compare, np.arange(1.0, 6), n, {"x": n - 1.0}, kernel=kernel)
    with pytest.raises(hotloop.CompileError, match="cannot be compared"):
        hotloop.jit(lambda a: a.sum == a.sum)(np.ones(2))


def test_truth_of_pointers_and_flat_iterators():
    getenv = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None).getenv
    getenv.argtypes, getenv.restype = [ctypes.c_char_p], ctypes.POINTER(ctypes.c_char)

    def truths(a, n):
        return not getenv(b"NO SUCH NAME"), not getenv(b"PATH"), not ctypes.c_int(n), not a[:n].flat

    for n in (0, 1):
        agree(truths, np.ones(3), n)


def test_a_null_pointer_of_cffi_equals_null():
    ffi = pytest.importorskip("cffi").FFI()
    agree(lambda n: (ffi.cast("double*", n) == ffi.NULL, ffi.cast("double*", n + 8) == ffi.NULL), 0)


def test_a_deep_copy_has_its_own_arrays_and_keeps_their_sharing():
    def change(a, rows):
        named, twice, real = copy.deepcopy(Pair(a, 1)), copy.deepcopy([a, a]), copy.deepcopy(rows)
        named.first[0], twice[0][1], real[0][0] = 7, 8, 9
        return named, twice[1], real[-1]

    agree(change, np.ones(3), [np.zeros(2)] * 40)


def test_a_subclass_on_the_right_is_asked_first():
    agree(lambda: (Base() + Derived(), Derived() + Base(), Base() < Derived()))


def test_a_zipped_filter_sees_what_the_loop_changes():
    def total(a):
        found = 0.0
        for k, x in zip(range(9), (x for x in a if x > 0)):  # noqa: B905
            a[3], found = -1, found + k * x
        return found

    agree(total, np.arange(1.0, 6))


def test_an_unsigned_integer_past_63_bits_never_turns_negative():
    huge = np.array([2**64 - 1, 2**63 + 5], np.uint64)
    agree(lambda b: (round(b[1]) >> 2, math.gcd(b[0], 5), math.floor(np.int64(b[1] >> 3) + 1)), huge)
    for function in (lambda a, b: a[b[0]], lambda a, b: a[: b[0]], lambda a, b: np.roll(a, b[0])):
        with pytest.raises(OverflowError):
            hotloop.jit(function)(np.ones(5), huge)


def test_a_quotient_of_large_ints_is_rounded_once():
    def quotients(a, b):
        return [(x / y, x * y / (y + 3), y / (x * 12345 + 1)) for x, y in zip(map(int, a), map(int, b), strict=True)]

    generator = np.random.default_rng(0)
    a, b = generator.integers(-(2**63), 2**63, (2, 2000)) >> generator.integers(0, 20, (2, 2000))
    a[:4], b[:4] = (2**53 + 1, 3 * (2**53 + 1), 0, -(2**63)), (3, 3, -(2**60), 7)
    agree(quotients, a, b, ulps=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: dict(first=1, **Pair(*a[:2])._asdict()),
        lambda a: list(reversed({1, 2})),
        lambda a: math.trunc(np.float32(a[0])),
        lambda a: list(itertools.accumulate(itertools.islice(a, None), None)),
        lambda a: np.piecewise(a, [a < 1.5, a >= 1.5], [lambda v: v * 2, 1]),
    ],
)
def test_an_unusual_call(function):
    agree(function, np.arange(3.0))


def test_exit():
    with pytest.raises(SystemExit, match="negative"):
        hotloop.jit(lambda x: sys.exit("negative") if x < 0 else x)(-1)


def test_a_refusal_inside_an_installed_package_points_at_the_call():
    frame = pytest.importorskip("pandas").DataFrame({"x": [1.0, 2.0]})
    with pytest.raises(hotloop.CompileError, match="of pandas cannot be compiled") as caught:
        hotloop.jit(lambda frame: np.sum(frame["x"]))(frame)
    assert caught.value.at.file == __file__


def test_a_trial_runs_no_function_inside_a_library_s_object():
    seen = []

    def note(x):
        seen.append(x)
        return x

    def slope(t, y):
        seen.append(t)
        return -y

    def effects_of(wrap):
        noted, solver = np.vectorize(note, otypes=[float]), scipy.integrate.RK45(slope, 0.0, np.ones(2), 1.0)
        noted([7.0])
        seen.clear()
        wrap(lambda x: (noted(x), solver.step()))(np.arange(1.0, 5))
        return [*seen], solver.nfev

    assert effects_of(hotloop.jit) == effects_of(lambda function: function)


def test_members_of_an_object_that_is_written_in_c():
    first, last = datetime.date(2020, 1, 1), datetime.date(2020, 2, 1)
    agree(lambda x: x * (last - first).days, 2.0)


def test_tuples_and_lists_are_ordered_by_their_first_difference():
    def compare(a, n):
        best = min((abs(x - n), k) for k, x in enumerate(a))
        return best, [a[0], 2] < [1, n], (a[1], n) >= (2, 3, 0), (n, (a[0], None)) <= (3, (1, None))

    kernel = hotloop.jit(compare)
    for n in (1, 3, 4):
        agree(compare, np.array([1.0, 2, 4, 4]), n, kernel=kernel)


def test_a_new_array_owns_its_data_although_a_view_of_it_is_returned_first():
    def views_first(x):
        b = x * 2
        return b[::-1], (b[1:], b), {"again": b}

    backwards, (rest, whole), named = hotloop.jit(views_first)(np.arange(5.0))
    assert whole is named["again"] and whole.flags.owndata
    assert backwards.base is whole and rest.base is whole
    assert backwards.tolist() == [8, 6, 4, 2, 0]
    # Its name, the dict, the two views, and the argument of the call.
    assert sys.getrefcount(whole) <= 5


def test_a_loop_inside_finally_has_its_own_break_and_continue():
    def tidies(x, limit):
        total = 0.0
        for i in range(4):
            try:
                if i == 1:
                    continue
                if x[i] > limit:
                    break
                if x[i + 3] > limit:
                    return -total
            finally:
                for value in x:
                    if value == 1:
                        continue
                    if value > 2:
                        break
                    x[0] += 0.25
                    total += value
        return total

    kernel = hotloop.jit(tidies)
    for size, limit in [(8, 99), (8, -1), (8, 4), (8, 2.5), (5, 99)]:
        agree(tidies, np.arange(size, dtype=float), float(limit), kernel=kernel, ulps=0)


@pytest.mark.parametrize("count", [3, 40, 300])
@pytest.mark.parametrize("ddof", [5, np.uint8(5), np.int8(-100), np.uint64(5), np.int32(2)])
def test_the_freedom_of_a_covariance_has_the_type_of_ddof(count, ddof):
    agree(lambda a, ddof: np.cov(a, ddof=ddof), np.sin(np.arange(2.0 * count)).reshape(2, -1), ddof, ulps=64)


@pytest.mark.parametrize("function", [lambda x, e: np.histogram(x, e), lambda x, e: np.histogram2d(x, x, e)])
def test_a_histogram_refuses_an_edge_that_is_nan(function):
    with pytest.raises(ValueError, match="must increase"):
        hotloop.jit(function)(np.linspace(-3, 3, 50), np.array([-1, 0, np.nan, 1, 2]))


@pytest.mark.parametrize("rows", [2**31 - 1, 2**31, 2**62])
@pytest.mark.parametrize("index", [0, 5, 2**30, np.arange(3)])
def test_flat_positions_fit_63_bits(rows, index):
    agree(lambda k, m, n: np.ravel_multi_index((k, k), (m, n)), index, rows, 2**32)
    agree(lambda k: np.ravel_multi_index((k, k), (rows, 2**32)), index)


def test_the_dtype_of_no_weighted_labels_does_not_depend_on_earlier_calls():
    def weighed(labels, weights):
        return np.bincount(labels, weights, minlength=2)

    kernel = hotloop.jit(weighed)
    for count in (9, 0, 3):
        agree(weighed, np.arange(count), np.ones(count), kernel=kernel)


BOOLEANS_AS_INTEGERS = {
    "triu": lambda a, b: (np.triu(a, b), np.triu_indices(3, b)),
    "tril": lambda a, b: np.tril(a, b),
    "tri": lambda a, b: np.tri(b),
    "tile": lambda a, b: (np.tile(a, b), np.tile(a, (b, 2))),
    "rot90": lambda a, b: np.rot90(a, b),
    "flip": lambda a, b: np.flip(a, b),
    "sort": lambda a, b: np.sort(-a, b),
    "stack": lambda a, b: np.stack((a, -a), b),
    "moves": lambda a, b: (np.expand_dims(a, b), np.moveaxis(a, 0, b), np.swapaxes(a, 0, b)),
    "statistics": lambda a, b: (np.median(a, b), np.average(a, b), np.linalg.norm(a, axis=b)),
    "sum": lambda a, b: a.sum(b),
    "take": lambda a, b: np.take(a, [0], b),
    "concatenate": lambda a, b: np.concatenate((a, a), b),
}


@pytest.mark.parametrize("name", BOOLEANS_AS_INTEGERS)
def test_a_boolean_is_an_integer_where_numpy_takes_it_for_one(name):
    agree(BOOLEANS_AS_INTEGERS[name], np.arange(9.0).reshape(3, 3), True)


@pytest.mark.parametrize("k", [0, 1])
def test_a_boolean_that_a_branch_chose_is_an_amount_but_no_extent(k):
    assert agree(lambda a, k: np.triu(a, a[0, 1] > 0 if k else 2), np.ones((3, 3)), k) is None
    assert isinstance(agree(lambda k: np.zeros((2, k > 0 if k else 3)), k), TypeError) == k


@pytest.mark.parametrize("name", ["triu", "tri", "tile", "rot90"])
@pytest.mark.parametrize("flag", [np.True_, np.False_])
def test_a_numpy_boolean_is_an_amount(name, flag):
    assert agree(BOOLEANS_AS_INTEGERS[name], np.arange(9.0).reshape(3, 3), flag) is None


@pytest.mark.parametrize(
    ("step", "error"), [(0, ZeroDivisionError), (np.int64(0), ValueError), (np.float64(0), ValueError)]
)
def test_arange_by_zero_raises_as_its_division_does(step, error):
    assert type(agree(lambda step: np.arange(0, 5, step), step)) is error


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (2, 2, 2), (3,), (0, 0)])
@pytest.mark.parametrize("function", [np.diag_indices_from, np.tril_indices_from, np.triu_indices_from])
def test_indices_come_from_the_shape_of_an_array(function, shape):
    agree(lambda a: function(a), np.ones(shape))


def test_indices_from_an_array_need_no_derivative():
    def noisy(a, noise):
        a = a.copy()
        a[np.diag_indices_from(a)] += noise
        return (a * a).sum() + a[np.triu_indices_from(a, 1)].sum()

    assert hotloop.grad(noisy)(np.ones((2, 2)), 0.5).tolist() == [[3, 3], [2, 3]]

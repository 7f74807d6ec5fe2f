"""Schedules: plain data that says how each loop runs, and the machine that they are made for."""

from typing import NamedTuple

from hotloop.ir.expr import ONE, Expr, Var, constant, maximum, minimum, select
from hotloop.ir.program import Block, Loop, Program, walk
from hotloop.ir.types import INDEX, INT32, Type

THREADS = Var("threads", INDEX, ONE, constant(4096))
# In scalar instructions. Less than this takes about as long as handing it to another thread.
LEAST_WORK = 24_000
MOST_TASKS = 256


def least_share(lanes: int) -> int:
    """Return the work that keeps a thread busy. Lanes get through the least work in no time."""
    return LEAST_WORK * max(3 * lanes // 4, 2) // 2


def task_count(work: Expr, units: Expr, lanes: int, widest: int) -> Expr:
    """Return the tasks for a loop with `lanes` of its own, and the `widest` of any loop at work in it."""
    busy = minimum(work // least_share(lanes), THREADS)
    # Each task starts with an empty pipeline. But the last leaves the other threads idle, so a long job is cut finer.
    each = (
        minimum(work // (LEAST_WORK * (2 * widest - 1)), maximum(work // (LEAST_WORK * 256), THREADS * 16)) // THREADS
    )
    return maximum(minimum(minimum(busy * maximum(each, 1), units), select(THREADS > 1, constant(MOST_TASKS), 1)), 1)


class Machine(NamedTuple):
    """`family` is "avx512", "avx2", "sse2" or "neon"."""

    triple: str
    cpu: str
    features: str
    family: str

    @property
    def system(self) -> str:
        """What `sys.platform` is there."""
        return "win32" if "windows" in self.triple else "darwin" if "apple" in self.triple else "linux"

    @property
    def vector_bytes(self) -> int:
        return {"avx512": 64, "avx2": 32}.get(self.family, 16)

    @property
    def has_permutes(self) -> bool:
        """Whether one instruction picks each lane from a table of sixteen."""
        return self.family == "avx512"

    @property
    def registers(self) -> int:
        return 32 if self.family in ("avx512", "neon") else 16

    @property
    def cache_bytes(self) -> int:
        """The second-level cache that one core can count on. It is the least that such processors have."""
        return {"avx512": 1 << 20, "neon": 512 << 10}.get(self.family, 512 << 10 if self.has_adders else 256 << 10)

    @property
    def last_cache_bytes(self) -> int:
        """The part of the last cache that an array can count on."""
        return 12 * self.cache_bytes

    @property
    def has_masks(self) -> bool:
        return self.family == "avx512"

    @property
    def has_adders(self) -> bool:
        """Whether vector additions have pipes of their own, beside those that multiply."""
        return self.cpu.startswith("znver")

    @property
    def splits_vectors(self) -> bool:
        """Whether a whole vector goes through the pipes as two halves, so that half vectors are as fast."""
        return self.family == "avx512" and self.cpu == "znver4"

    @property
    def pipes(self) -> int:
        """The operations on whole vectors that a core starts in each cycle, if they are of mixed kinds."""
        return 4 if self.has_adders and self.family == "avx512" and not self.splits_vectors else 2

    def divides(self, type: Type) -> bool:
        """Whether its vectors convert these integers to floats and back, and so can divide them."""
        return type.bits <= 16 or type is INT32 or (type.bits <= 64 and self.family in ("avx512", "neon"))

    @property
    def has_fma(self) -> bool:
        return self.family != "sse2"


class LoopPlan(NamedTuple):
    """How one loop runs. An iteration of the emitted loop does `lanes * vectors` of the program's."""

    threads: bool = False
    lanes: int = 1
    vectors: int = 1
    # One body under a mask, rather than an unmasked body and a second one for the ragged end.
    masked: bool = False
    # Why there are no lanes.
    remark: str = ""


# One plan for each loop, in the order of `loops_of`.
Schedule = tuple[LoopPlan, ...]


def loops_of(block: Block) -> list[Loop]:
    return [statement for statement in walk(block) if isinstance(statement, Loop)]


def loops_at_work(loop: Loop) -> list[Loop]:
    """Return the loops whose lanes set the size of a loop's tasks. Those of a sum show in its bits, and stay fixed."""
    return [loop] if loop.carries or loop.work is not None else loops_of(Block((loop,)))


def sizes_of(program: Program) -> list[Var]:
    counted = {variable for loop in loops_of(program.body) for variable in loop.count.variables}
    return [each for each in program.parameters if each in counted and each.type.is_integer]

"""NumPy's eigenvalues and singular values of a stack of small matrices, on threads.

Its quicker factorizations gain nothing, as they mostly wait for a lock in OpenBLAS.
"""

from typing import Any

import numpy as np

from hotloop.substitutes.slices import in_slices

# For a larger matrix, LAPACK has threads of its own.
_LARGEST_SIDE = 32
_LEAST_SLICE, _MOST_SLICES = 8192, 4


def call(name: str, stack: Any, *arguments: Any, **keywords: Any) -> Any:
    def compute(matrices: Any) -> Any:
        return getattr(np.linalg, name)(matrices, *arguments, **keywords)

    if max(stack.shape[-2:]) > _LARGEST_SIDE or not all(map(np.isscalar, (*arguments, *keywords.values()))):
        return compute(stack)
    return in_slices(compute, stack, 0, max(_LEAST_SLICE, stack.size // _MOST_SLICES))

"""NumPy's linear algebra on a stack of small matrices, on threads."""

from typing import Any

import numpy as np

from hotloop.substitutes.slices import in_slices

# For a larger matrix, LAPACK has threads of its own.
_LARGEST_SIDE = 32
# The elements that pay for a thread. Those that iterate take far longer for each.
_LEAST, _LEAST_ITERATED = 32_768, 4096


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    count, function = 1 + (name == "solve"), getattr(np.linalg, name)
    arrays, options = arguments[:count], (*arguments[count:], *keywords.values())
    if len(arrays) < count or not all(type(each) is np.ndarray and each.ndim > 2 for each in arrays):
        return function(*arguments, **keywords)
    is_alike = all(x.shape[:-2] == arrays[0].shape[:-2] and max(x.shape[-2:]) <= _LARGEST_SIDE for x in arrays)
    if not is_alike or not all(map(np.isscalar, options)):
        return function(*arguments, **keywords)
    least = _LEAST_ITERATED if name in ("eigh", "eigvalsh", "pinv", "svd") else _LEAST
    return in_slices(lambda *parts: function(*parts, *arguments[count:], **keywords), arrays, 0, least)

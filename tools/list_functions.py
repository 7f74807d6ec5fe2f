"""Write docs/functions.md from the front end's tables.

python tools/list_functions.py
"""

import cmath
from pathlib import Path

import numpy as np

from hotloop.frontend import builtins, mathematics
from hotloop.frontend.numpy import contractions, formulas, grids, matrices, series, sorting, special_formulas, table
from hotloop.frontend.objects import containers

OUTPUT = Path(__file__).parent.parent / "docs/functions.md"
FAMILIES = {
    "creation": "Creation",
    "grids": "Grids",
    "shapes": "Views and shapes",
    "joining": "Joining, splitting and repeating",
    "padding": "Padding",
    "indexing": "Finding nonzero elements",
    "selecting": "Picking and replacing",
    "reductions": "Reductions and scans",
    "scans": "Reductions and scans",
    "extremes": "Reductions and scans",
    "statistics": "Statistics",
    "contractions": "Products",
    "matrices": "Small matrices",
    "calculus": "Differences, integrals and convolutions",
    "searching": "Searching and binning",
    "histograms": "Searching and binning",
    "sorting": "Sorting a few numbers",
    "composite": "Elementwise functions and properties",
    "ufuncs": "Elementwise functions and properties",
}
PAGE = """\
<!-- Written by tools/list_functions.py. -->
# Compiled functions

The functions on this page become machine code, and fuse with the code around them. Other NumPy and SciPy functions go
through Python: the kernel calls the library on real arrays, which costs microseconds and ends fusion there.
`Kernel.explain` shows each such call. A few are refused, such as `scipy.io`, `np.memmap`, `np.seterr` and an array's
`resize`.

## NumPy

{numpy}

`np.vectorize` and `np.apply_along_axis` become loops around your function. NumPy runs them itself for a function that
does not compile, and for a `signature`, `excluded`, `cache` or several results.

## Universal functions

They take `out`, `where`, `dtype` and `casting`, and have the methods {ufunc_methods}.

{ufuncs}

## Arrays

Subscripts take integers, slices, `...`, `None`, integer arrays and masks in any mix, for reading and for writing.

{arrays}

## Other modules

{others}

These are supported too. The ones that work on text or on real containers call Python: {python}.

## Forms that NumPy runs itself

| Function | Form |
| --- | --- |
| `matmul`, `dot`, `inner`, `tensordot` | Float or complex matrices with no extent under {side}, and {volume:,} \
multiplications or more. Real ones also need more than {depth:,} terms in each sum, and more than {rows} rows. \
They go to NumPy's BLAS |
| `einsum` | `optimize`, or subscripts as lists |
| `pad` | Modes other than `constant`, `edge`, `reflect`, `symmetric` and `wrap` |
| `linalg.norm` | Matrix norms other than Frobenius' |
| `linalg.det`, `linalg.inv`, `linalg.solve` | More than {largest_matrix} rows or columns, a computed size, \
complex numbers, and matrices that are nearly singular or not finite |
| `sort` | More than {longest_sort} numbers, or a count that is not fixed as in `a[i - 1 : i + 2]`. Inside a loop, a vector of up to 64 is compiled too |
| `median` | More than 64 numbers, or 160 inside a loop, or a count that the arguments do not bound |
| `gradient` | Arrays of coordinates |
| `histogram` | Bins chosen by a rule's name, weights that are not floats, or given edges with float32 weights |
| `linspace`, `interp`, `searchsorted`, `clip`, `cov`, `corrcoef` | Complex numbers |
| `cov`, `corrcoef` | Weights, or a matrix with one row or column |
| `choose` | More than 16 choices, or an array of them |
| `unwrap` | Integers |
| `isin` | More than 32 values to look for |
| `argmin`, `argmax` | More than 2,048 complex numbers |
| A ufunc's `reduceat` | Any axis but the innermost in memory, and ufuncs other than sums, products, extremes and logic |
| `min`, `max` | Rows of more than 512 complex numbers, outside any loop |
| Reductions and contractions | An `out` of another dtype than the result's |
| Those of float16 | All but plain sums, means, extremes, logic, running totals and the matrix products |
| Float sums and contractions | With `math="strict"`, all but sums of under eight terms, so that the order is NumPy's |
| Any | A keyword that the compiled form lacks, such as `order` in a ufunc or `period` in `interp` |

## Calls with a quicker substitute

These are still calls through Python, but what is called is hotloop's own. It has NumPy's bits, and hands NumPy the
forms that it does not cover. Each is compiled when first needed, in about half a second, and then cached. For Fourier
transforms see [Numerics](numerics.md).

| Function | Form | Method |
| --- | --- | --- |
| `median`, `percentile`, `quantile` and their `nan` forms | Integers, float32 or float64, along one axis or all, by the default method | Selection without branches, with the rows on threads |
| `argsort` | 4,096 elements or more, in rows of at least 128 that are not in order. It is stable, or of float64 without ties | Radix sort |
| `sort` | The same in rows of at least 1,024, on Zen 4, where NumPy's vector sort is slow | Radix sort |
| `sort`, `argsort`, `partition`, `argpartition` | Other rows, of 262,144 elements in all | NumPy's own, on threads |
| `unique` | 4,096 integers or more: of a small range, or in short rows with `axis=0` | Counting, or one key for each row |
| `linalg.eigh`, `eigvalsh`, `pinv`, `svd` | Stacks of 16,384 elements or more, in matrices of up to 32 rows | NumPy's own, on up to four threads |
"""  # noqa: E501


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(set(names)))


def rows(heading, groups):
    lines = [f"| {title} | {listed(names)} |" for title, names in groups.items()]
    return "\n".join([f"| {heading} | Names |", "| --- | --- |", *lines])


def ufuncs_in(formulas):
    return [name for name, value in vars(np).items() if isinstance(value, np.ufunc) and value.__name__ in formulas]


def name_of(function):
    home = getattr(function, "__objclass__", None)
    home = home.__name__ if home else function.__module__.strip("_").partition(".")[0]
    return function.__name__ if home == "builtins" else f"{home.replace('numpy', 'np')}.{function.__name__}"


def page():
    families = {title: [] for title in FAMILIES.values()}
    for module, names in table.NAMES.items():
        families[FAMILIES[module.__name__.rpartition(".")[2]]] += names.split()
    families["Grids"] += [name for name, value in vars(np).items() if any(value is each for each in grids.SUBSCRIPTS)]
    both = ufuncs_in(formulas.COMPLEX)
    return PAGE.format(
        numpy=rows("Family", families),
        ufunc_methods=listed(table.UFUNC_METHODS),
        ufuncs=rows("Numbers", {"Real and complex": both, "Real": set(ufuncs_in(formulas.REAL)) - set(both)}),
        arrays=rows(
            "Kind",
            {
                "Methods": [name for name in table.METHODS if hasattr(np.ndarray, name)],
                "Attributes": [name for name in table.ATTRIBUTES if hasattr(np.ndarray, name)],
            },
        ),
        others=rows(
            "Module",
            {
                "`scipy.special`, for real numbers": [*special_formulas.REAL, *table.SPECIAL],
                "`scipy.special`, for complex numbers": special_formulas.COMPLEX,
                "`numpy.polynomial`, for float64": [f"{home}.{name}" for home, name in series.FUNCTIONS],
                "`math`": mathematics.REAL_FUNCTIONS,
                "`cmath`": [
                    name for name, value in vars(cmath).items() if callable(value) and value in mathematics.FUNCTIONS
                ],
            },
        ),
        python=listed(map(name_of, [*builtins.FUNCTIONS, *containers.FUNCTIONS])),
        depth=contractions.BLAS_DEPTH,
        longest_sort=sorting.LONGEST_SORT,
        largest_matrix=matrices.LARGEST_MATRIX,
        rows=contractions.FEW_ROWS,
        side=contractions.BLAS_SIDE,
        volume=contractions.BLAS_VOLUME,
    )


if __name__ == "__main__":
    OUTPUT.write_text(page(), encoding="utf-8")

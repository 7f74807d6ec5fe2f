"""The manual's list of functions is the one in the code."""

import runpy
from pathlib import Path

import numpy as np

from hotloop.frontend.numpy import formulas, table
from hotloop.ir import ops
from hotloop.ir.math import expand


def test_the_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parent.parent / "tools/list_functions.py"))
    assert tool["OUTPUT"].read_text(encoding="utf-8") == tool["page"](), "run `python tools/list_functions.py`"


def test_every_numeric_ufunc_has_a_formula():
    ufuncs = [each for each in vars(np).values() if isinstance(each, np.ufunc) and each not in table.FUNCTIONS]
    assert {each.__name__ for each in ufuncs} - set(formulas.REAL) == {"isnat"}
    with_complex_loops = {each.__name__ for each in ufuncs if any(loop[0] == "D" for loop in each.types)}
    assert with_complex_loops == set(formulas.COMPLEX)


def test_every_elementary_op_has_a_formula_and_a_slope():
    elementary = [op for op in ops.every_op() if op.elementary]
    assert [op for op in elementary if op.name not in expand._FORMULAS] == []
    # This one's slope is a power, which may take another form.
    assert [op for op in elementary if not op.slopes] == [ops.FIXED_POWER]

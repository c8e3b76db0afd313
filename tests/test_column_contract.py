"""pandas' own tests of a column type, on the token column

They compare elements with `assert a == b`, which only a tensor of one id can answer. So each row
here has one id. `test_column.py` does the same operations on rows of any length.
"""
import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403 (the fixtures)

from fastdata.prepare.column import TokenArray, TokenDtype

SEVERAL = 'pandas takes a sequence for several values before it asks the column'
NAMED_OBJECT = ("str(dtype) is 'object', so that pandas alone can read our Parquet files. "
                "dtype.name is 'tokens'.")
NO_NUMBERS = 'a row is not a number'
# A test's name, with the start of its parameters where only some cases cannot apply
CANNOT_APPLY = {
    'test_setitem_sequence_broadcasts[True': SEVERAL,
    'test_setitem_loc_scalar_mixed': SEVERAL,
    'test_setitem_loc_scalar_multiple_homogoneous': SEVERAL,
    'test_setitem_iloc_scalar_mixed': SEVERAL,
    'test_setitem_iloc_scalar_multiple_homogoneous': SEVERAL,
    'test_setitem_mask[True': SEVERAL,
    'test_setitem_mask_boolean_array_with_na[True': SEVERAL,
    'test_setitem_integer_array[True': SEVERAL,
    'test_setitem_mask_broadcast': SEVERAL,
    'test_setitem_slice[True': SEVERAL,
    'test_setitem_loc_iloc_slice': SEVERAL,
    'test_loc_setitem_with_expansion_preserves_ea_index_dtype': SEVERAL,
    'test_fillna_series': SEVERAL,
    'test_fillna_frame': SEVERAL,
    'test_fillna_limit_frame': SEVERAL,
    'test_fillna_limit_series': SEVERAL,
    'test_fillna_copy_frame': SEVERAL,
    'test_fillna_copy_series': SEVERAL,
    'test_series_constructor_scalar_with_index': SEVERAL,
    'test_check_dtype': NAMED_OBJECT,
    'test_str': NAMED_OBJECT,
    'test_from_dtype': NAMED_OBJECT,
    'test_EA_types': NAMED_OBJECT,
    'test_plot_on_y_axis': NO_NUMBERS,
    'test_invert': NO_NUMBERS,
    'test_combine_le': "it expects `<=` on two elements to give one bool, and a tensor's gives a tensor",
    **{f'test_unstack[{kind}-index{number}': 'it expects NaN in the gaps, and a missing row is None'
       for kind in ('series', 'frame') for number in (1, 2, 3)},
}


@pytest.fixture(autouse=True)
def expect_what_cannot_apply(request):
    for case, reason in CANNOT_APPLY.items():
        if case == request.node.originalname or ('[' in case and request.node.name.startswith(case)):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


def column(*ids): return TokenArray.from_rows([None if i is None else [i] for i in ids])


@pytest.fixture
def dtype(): return TokenDtype()
@pytest.fixture
def data(): return column(*range(1, 11))
@pytest.fixture
def data_missing(): return column(None, 1)
@pytest.fixture
def data_for_sorting(): return column(256, 300, 1)
@pytest.fixture
def data_missing_for_sorting(): return column(256, None, 1)
@pytest.fixture
def data_for_grouping(): return column(256, 256, None, None, 1, 1, 256, 300)
@pytest.fixture
def data_for_twos(): return column(*[2] * 10)


class TestTokenColumn(base.ExtensionTests):
    def _compare_other(self, ser, data, op, other):
        "pandas would compare the tensors themselves. Rows compare as lists do."
        others = other if isinstance(other, pd.Series) else [other] * len(ser)
        expected = [op(ours.tolist(), theirs.tolist()) for ours, theirs in zip(ser, others)]
        pd.testing.assert_series_equal(op(ser, other), pd.Series(expected))

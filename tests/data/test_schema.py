import json

import numpy as np
import pandas as pd
import pytest

from mine.backbones.conform import conform
from mine.data.schema import schema_of
from mine.data.variables import store_of
from mine.errors import InputError
from tests.data.helpers import noise, pairs_of

FRAME = pd.DataFrame({"city": ["a", "b", "c", "d"] * 25, "k": 1.0, "size": noise(100), "zip": [7, 9] * 50})


def trained(x, **keys):
    variable = pairs_of(x, noise(100, seed=1), **keys).x
    return variable, json.loads(json.dumps(schema_of(variable)))


@pytest.mark.parametrize(
    ("x", "keys"),
    [
        (FRAME, {"categorical": "zip"}),
        (FRAME.to_numpy(), {}),
        (np.column_stack([noise(100), np.ones(100), noise(100, seed=2)]), {}),
        (np.arange(100) % 5 * 10, {}),
        (np.arange(100) % 2 == 0, {}),
        (noise(100, 2) * (1 + 2j), {}),
        (noise(100, 2, 3), {"x_kind": "table"}),
        (pd.DataFrame({"v": list(noise(100, 3)), "w": noise(100)}), {}),
        (noise(100, 6, 6, 3), {}),
        (noise(100, 16), {"x_kind": "images"}),
        (noise(100, 9, 2), {}),
    ],
)
def test_one_training_row_reads_as_it_did_in_training(x, keys):
    variable, schema = trained(x, **keys)
    again = conform(x[3:4], schema, "x")
    np.testing.assert_array_equal(store_of(again), store_of(variable)[3:4])
    if hasattr(variable, "codes"):
        np.testing.assert_array_equal(again.codes, variable.codes[3:4])
    assert schema_of(again) == schema


def test_columns_go_by_name_or_else_by_position():
    variable, schema = trained(FRAME, categorical="zip")
    for x in (FRAME[["zip", "size", "city"]].assign(more="?"), FRAME.to_numpy(), FRAME.astype({"zip": float})):
        again = conform(x, schema, "x")
        np.testing.assert_array_equal(again.numeric, variable.numeric)
        np.testing.assert_array_equal(again.codes, variable.codes)


def test_sequences_may_have_a_new_length():
    _, schema = trained(noise(100, 9, 2))
    assert conform(noise(1, 1, 2), schema, "x").steps.shape == (1, 2, 1)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (FRAME.assign(city="e"), "category 'e'"),
        (FRAME.drop(columns="size"), "no column or array 'size'"),
        (FRAME.assign(size=np.nan), "missing value at row 0"),
        (FRAME.assign(city=None), "missing value at row 0"),
        (FRAME.assign(size="big"), "'big'"),
        (noise(5, 3), "3 columns.*trained on 4"),
        (FRAME[:0], "empty"),
    ],
)
def test_rows_that_do_not_fit_are_named(x, message):
    with pytest.raises(InputError, match=message):
        conform(x, trained(FRAME)[1], "x")

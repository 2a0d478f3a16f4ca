import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mine.config.compose import compose
from mine.data.load import make_pairs
from mine.reporting.names import LONGEST, short_names, shortened
from mine.tracking.labels import as_description, question
from mine.tracking.origin import Origin
from tests.helpers import normal

FRAME = pd.DataFrame(normal(40, 3), columns=["dose", "effect", "age"])


@pytest.mark.parametrize(
    ("x", "y", "z", "expected"),
    [
        (FRAME["dose"], FRAME["effect"], FRAME["age"], "dose → effect | age"),
        (normal(40, 3), normal(40), normal(40), "x → y | given"),
        ({"layer": normal(40, 8)}, FRAME[["effect", "age"]], None, "layer → effect, age"),
        (FRAME.assign(age=1), normal(40), None, "dose, effect → y"),
        (normal(40, 1, 4, 4), np.arange(40) % 2, None, "x → y"),
        (
            pd.DataFrame(normal(40, 9)).add_prefix("long_name_"),
            normal(40),
            None,
            "long_name_0, long_name_1, long_name_2 +6 → y",
        ),
    ],
)
def test_a_question_is_written_in_the_users_names(x, y, z, expected):
    assert question(make_pairs(x, y, z, None, compose([]).data), Origin()) == expected


@given(st.lists(st.text(), min_size=1, max_size=60))
def test_any_names_fit_one_short_line(names):
    assert len(short_names(names)) <= LONGEST + len(" +59")
    assert "\n" not in short_names(names)


def test_long_names_that_differ_at_either_end_stay_apart():
    assert len({shortened(f"{first}{'.layer' * 20}.{last}") for first in "ab" for last in "12"}) == 4


def test_a_description_is_one_block_of_code_whatever_it_holds():
    assert as_description("```\n<b>a</b>\r![x](y)") == "    ```\n    <b>a</b>\r    ![x](y)"

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mine.questions.answers import Answers
from mine.questions.probing.answers import LayerAnswers
from tests.helpers import brief, normal

NAMES = ["温度", "ความชื้น", "दबाव", "ρ $x_$ \U0010fffd"]


@pytest.mark.filterwarnings("error:Glyph")
def test_names_in_any_script_are_drawn_and_warnings_marked(caplog):
    numbers = dict.fromkeys(["mi", "interval_low", "interval_high", "p_adjusted"], 0.1)
    warnings = ["", "saturated", "", ""]
    figure = Answers(
        pd.DataFrame({"question": NAMES, **numbers, "warnings": warnings, "error": ""}), {}, title=NAMES[0]
    ).plot()
    figure.savefig(io.BytesIO())
    assert "findfont" not in caplog.text
    assert figure.axes[0].get_yticklabels()[3].get_text() == "ρ $x_$ <U+10FFFD>"
    (marks,) = (line for line in figure.axes[0].lines if line.get_label() == "warning: saturated")
    assert marks.get_ydata().tolist() == [1]


@pytest.mark.filterwarnings("error:Glyph")
def test_layers_names_in_any_script_are_drawn():
    numbers = dict.fromkeys(["mi", "interval_low", "interval_high", "input_mi"], 0.1)
    figure = LayerAnswers(pd.DataFrame({"layer": NAMES, **numbers}), {}).plot()
    figure.savefig(io.BytesIO())
    depth, plane = figure.axes
    assert depth.get_xticklabels()[3].get_text() == plane.texts[3].get_text() == "ρ $x_$ <U+10FFFD>"


def test_a_result_names_its_sides_and_is_normalized_by_a_labels_entropy():
    x, z = normal(2, 300)
    result = brief({"dose": x}, {"cured": x > 0.5}, given={"age": z})
    assert "dose against cured, given age" in result.plot().get_suptitle()
    assert "against" not in replace(result, names=None).plot().get_suptitle()
    share = np.mean(x > 0.5)
    assert result.normalized == pytest.approx(-result.mi / (share * np.log(share) + (1 - share) * np.log(1 - share)))

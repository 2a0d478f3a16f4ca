import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mine import EMALogMeanExp, InputError
from mine.nn.ema import log_mean_exp
from tests.nn.helpers import value_and_gradient

batches = st.lists(st.floats(-200, 200, width=32), min_size=1, max_size=12).map(torch.tensor)


def started_at(average, **options):
    ema = EMALogMeanExp(**options)
    ema(torch.tensor([math.log(average)]))
    return ema


@pytest.mark.parametrize(
    ("score", "dtype"), [(100, torch.float32), (-20, torch.float32), (12, torch.float16), (12, torch.bfloat16)]
)
def test_first_batch_of_equal_scores(score, dtype):
    value, gradient = value_and_gradient(EMALogMeanExp(), torch.full((4,), score, dtype=dtype))
    assert value.dtype == torch.float32
    assert value == score
    assert gradient.tolist() == [0.25] * 4


def test_worked_example():
    ema = started_at(2, alpha=0.01)
    value, gradient = value_and_gradient(ema, torch.arange(4.0))
    assert value.item() == pytest.approx(2.05390, abs=1e-5)
    assert ema.log_average.exp().item() == pytest.approx(2.05798, abs=1e-5)
    assert gradient.tolist() == pytest.approx([0.12148, 0.33021, 0.89761, 2.43996], abs=1e-5)
    assert ema.log_lag.item() == pytest.approx(2.05390 - math.log(2.05798), abs=1e-5)


def test_the_shape_of_the_scores_does_not_matter():
    flat, shaped = EMALogMeanExp(), EMALogMeanExp()
    for shape in [(8,), (8, 1), (3,), (2, 5), ()]:
        scores = torch.randn(shape)
        value, gradient = value_and_gradient(shaped, scores)
        assert_close((value, gradient.flatten()), value_and_gradient(flat, scores.flatten()))
        assert shaped.log_average.shape == ()


@pytest.mark.parametrize("bad", [math.inf, -math.inf, math.nan])
def test_a_non_finite_batch_neither_starts_nor_moves_the_average(bad):
    ema = EMALogMeanExp()
    ema(torch.tensor([1.0, bad]))
    ema(torch.tensor([3.0]))
    assert ema.log_average == 3
    ema(torch.tensor([1.0, bad]))
    assert (ema.log_average, ema.log_lag) == (3, 0)


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_an_overflow_shows_in_the_value_and_the_gradient(bad):
    value, gradient = value_and_gradient(started_at(2), torch.tensor([1.0, bad]))
    assert not value.isfinite()
    assert not gradient.isfinite().all()


def test_eval_mode_leaves_the_average_and_gives_the_exact_gradient():
    ema, scores = started_at(2).eval(), torch.arange(4.0)
    before = copy.deepcopy(ema.state_dict())
    assert_close(value_and_gradient(ema, scores)[1], scores.softmax(0))
    assert_close(ema.state_dict(), before, rtol=0, atol=0)


def test_copies_and_reloads_take_the_same_next_step():
    ema, reloaded, scores = EMALogMeanExp(), EMALogMeanExp(), torch.randn(9)
    value_and_gradient(ema, torch.randn(9) + 3)
    reloaded.load_state_dict(ema.state_dict())
    steps = [(*value_and_gradient(each, scores), each.log_average) for each in (copy.deepcopy(ema), reloaded, ema)]
    assert_close(steps[:2], [steps[2]] * 2, rtol=0, atol=0)


@given(st.lists(batches, min_size=1, max_size=5), st.floats(0.001, 1))
def test_any_history_matches_float64_in_linear_space(history, alpha):
    ema, average = EMALogMeanExp(alpha), None
    for scores in history:
        value, gradient = value_and_gradient(ema, scores)
        exps = scores.double().exp()
        average = exps.mean() if average is None else (1 - alpha) * average + alpha * exps.mean()
        assert_close(value.double(), exps.mean().log(), rtol=1e-6, atol=1e-6)
        assert_close(gradient.double(), exps / len(exps) / average, rtol=2e-4, atol=1e-12)
        assert gradient.sum() <= 1.001 / alpha


@given(st.lists(st.booleans(), min_size=6, max_size=6).filter(any), st.sampled_from([0, 1e4, math.inf]))
def test_scores_left_out_count_for_nothing(flags, filler):
    keep, scores = torch.tensor(flags), torch.randn(4, 6)
    value, gradient = value_and_gradient(started_at(2), scores.masked_fill(~keep, filler), keep)
    assert_close((value, gradient[:, keep]), value_and_gradient(started_at(2), scores[:, keep]))
    assert (gradient[:, ~keep] < 1e-16).all()


def test_no_kept_score_gives_zeros():
    ema = started_at(1)
    value, gradient = value_and_gradient(ema, torch.randn(3), torch.zeros(3, dtype=torch.bool))
    assert (value, gradient.abs().sum(), ema.log_average) == (0, 0, 0)


def test_each_copy_has_its_own_average():
    together, apart = EMALogMeanExp(copies=3), [EMALogMeanExp() for _ in range(3)]
    keep, history = ~torch.eye(4, dtype=torch.bool), torch.randn(3, 3, 4, 4) * 3
    history[0, 1, 0, 1] = math.inf
    for scores in history:
        value, gradient = value_and_gradient(together, scores, keep)
        for index, ema in enumerate(apart):
            expected = (*value_and_gradient(ema, scores[index], keep), ema.log_average)
            assert_close((value[index], gradient[index], together.log_average[index]), expected, equal_nan=True)


def test_two_calls_before_one_backward_each_keep_their_own_average():
    first, second = torch.randn(5, requires_grad=True), torch.randn(5) + 9
    ema = started_at(2)
    (ema(first) + ema(second)).backward()
    assert_close(first.grad, value_and_gradient(started_at(2), first)[1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_does_not_reach_the_average(dtype):
    ema, reference, scores = started_at(3).to(dtype), started_at(3), torch.randn(50).to(dtype)
    with torch.autocast("cpu", dtype):
        assert ema(scores) == reference(scores.float())
    assert_close(ema.log_average, reference.log_average, rtol=0, atol=0)


def test_the_gradient_holds_no_denormals():
    _, gradient = value_and_gradient(EMALogMeanExp(), torch.linspace(-200, 0, 60_000))
    assert gradient.min() > torch.finfo(torch.float32).tiny


def test_the_average_removes_the_small_batch_bias():
    # For t = θz with z standard normal, d/dθ log E[exp t] = θ.
    def mean_slope(ema):
        samples = torch.randn(1500, 4)
        return torch.stack([(value_and_gradient(ema, z)[1] * z).sum() for z in samples])[200:].mean()

    assert mean_slope(EMALogMeanExp(0.01)) == pytest.approx(1, abs=0.12)
    assert mean_slope(EMALogMeanExp(1.0)) < 0.7


def test_the_exact_gradient_is_numerically_right():
    scores = torch.randn(2, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda t: log_mean_exp(t, ~torch.eye(3, dtype=torch.bool), (2,)), scores)


def test_bad_input():
    for alpha in (0, 1.5, math.nan):
        with pytest.raises(InputError, match="alpha"):
            EMALogMeanExp(alpha)
    with pytest.raises(InputError, match=r"\(5, \.\.\.\)"):
        EMALogMeanExp(copies=5)(torch.zeros(4, 3))
    with pytest.raises(InputError, match="at least one score"):
        EMALogMeanExp()(torch.zeros(0))

import numpy as np
import pytest
import torch
from scipy.stats import norm, rankdata

from mine.estimators.columns import Cells, ColumnMap, Standardised
from mine.estimators.critic.preprocessing import screening
from mine.estimators.critic.preprocessing.initialisation import ScreenedColumns, choose_initialisation
from mine.estimators.critic.preprocessing.screening import screen
from mine.estimators.critic.preprocessing.views import unmixed
from mine.estimators.directions import find_both
from mine.estimators.unmixing import fit_unmixing
from tests.data.helpers import pairs_of
from tests.helpers import normal

ROWS = 4000


def columns(values):
    """The training and the validation rows."""
    table, (train, held) = pairs_of(values, values).x, np.split(np.arange(ROWS), [ROWS - 800])
    fitted, seen = ColumnMap.fit(table, train)
    return seen, fitted(Cells.of(table, held))


def start(x, y):
    a, b = columns(x), columns(y)
    x_evidence, y_evidence = screen(a[0], b[0])
    return choose_initialisation(ScreenedColumns(*a, x_evidence), ScreenedColumns(*b, y_evidence)).chosen


def test_it_recovers_the_canonical_correlations():
    x, rho = normal(ROWS, 6), np.array([0.9, 0.5, 0, 0, 0, 0])
    y = rho * x + np.sqrt(1 - rho**2) * normal(ROWS, 6, seed=1)
    found = start(x @ normal(6, 6, seed=2), y).correlations.numpy()
    assert found[:2] == pytest.approx([0.9, 0.5], abs=0.03)
    assert (found[2:] < 0.1).all()


def test_independent_sides_start_near_the_constant_critic():
    assert (start(normal(ROWS, 30), normal(ROWS, 30, seed=1)).correlations < 0.15).all()


def test_a_sharp_sum_is_not_ranked():
    x = np.random.default_rng(0).random((ROWS, 2))
    chosen = start(x, x.sum(1, keepdims=True) + 0.01 * normal(ROWS, 1))
    assert isinstance(chosen.y.view, Standardised)
    assert chosen.correlations[0] > 0.999


def test_screening_finds_a_wave_and_a_parity_among_idle_columns():
    x = normal(ROWS, 40)
    y = np.cos(3 * x[:, [5]]) + np.sign(x[:, [11]] * x[:, [30]]) + 0.3 * normal(ROWS, 1, seed=1)
    evidence, _ = screen(columns(x)[0], columns(y)[0])
    assert (evidence.relevance[:40] > 0.5).nonzero()[:, 0].tolist() == [5, 11, 30]
    assert evidence.pairs[0].tolist() == [11, 30]


@pytest.mark.parametrize(("power", "cross_talk"), [(3, 0.01), (0.3, 0.06)])
def test_unmixing_recovers_the_sources(power, cross_talk):
    sources, mixing = np.sign(normal(ROWS, 4)) * np.abs(normal(ROWS, 4)) ** power, normal(4, 4, seed=1)
    shares = np.sort(np.abs(mixing @ fit_unmixing(torch.tensor(sources @ mixing).float()).numpy()), axis=0)
    assert (shares[-2] / shares[-1]).max() < cross_talk


@pytest.mark.parametrize("width", [9, 20, 60])
def test_a_repeated_row_is_unmixed_within_its_ranks_whatever_rows_are_beside_it(width):
    values = np.repeat(normal(5, width), [1200, 800, 400, 400, 400], 0)
    values = np.concatenate([values, normal(800, width, seed=1)])[np.random.default_rng(0).permutation(ROWS)]
    seen, _ = columns(values)
    view = unmixed(seen, Standardised.fit(seen.raw))
    whole, exact = view(seen), view.standardises.exactly(seen.raw) @ view.weights
    repeats = (seen.raw[:, 0] == seen.raw[:, 0].mode().values).numpy()
    first, last = (rankdata(exact.numpy().round(9), end, axis=0)[repeats] / len(exact) for end in ("min", "max"))
    assert (first - 0.02 < norm.cdf(whole[repeats])).all() and (norm.cdf(whole[repeats]) < last + 0.02).all()
    for size in (1, 7):
        parts = [view(seen._replace(raw=rows)) for rows in seen.raw[:70].split(size)]
        assert torch.cat(parts) == pytest.approx(whole[:70], abs=1e-5)


def test_screening_in_slabs_is_screening_at_once(monkeypatch):
    x, y = normal(ROWS, 30).round(), normal(ROWS, 5, seed=1)
    y[:, 3] += np.cos(2 * x[:, 20])
    a, b = columns(x)[0], columns(y)[0]
    a = a._replace(indicators=[torch.eye(4)[torch.arange(len(a.raw)) % 4]])
    whole = screen(a, b)
    monkeypatch.setattr(screening, "MAX_FEATURES", 20)
    for evidence, in_slabs, linked in zip(whole, screen(a, b), (20, 3), strict=True):
        assert in_slabs.margins == pytest.approx(evidence.margins, abs=1e-3)
        assert evidence.margins.argmax() == linked


@pytest.mark.parametrize("link", [np.abs, lambda u: np.sin(2 * u)])
def test_pursuit_finds_a_faint_direction_behind_any_mixing(link):
    sources = normal(ROWS, 12)
    x = columns(sources * np.geomspace(1e-3, 1, 12) @ normal(12, 12, seed=1) + 1e3)[0]
    found, _ = find_both(x, columns(link(sources[:, :1]) + 0.3 * normal(ROWS, 1, seed=2))[0])
    assert abs(np.corrcoef(found.sums(x)[:, 0], sources[: len(x.raw), 0])[0, 1]) > 0.995


def test_pursuit_adds_nothing_to_independent_sides_or_to_a_plain_column():
    x = normal(ROWS, 12)
    for y in (normal(ROWS, 1, seed=1), x[:, [3]] ** 2 + normal(ROWS, 1, seed=1)):
        assert find_both(columns(x)[0], columns(y)[0])[0].are_columns

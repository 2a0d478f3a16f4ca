"""`estimator=density`, and the best estimate that `auto` makes with it."""

import json
import math
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import mine
from mine.errors import GradientHealthError
from mine.estimators.density.mixture import StudentMixture
from mine.estimators.density.network import DensityNetwork
from tests.end_to_end.processes import STEPS, Train, Tripwire, mlflow_runs, numbers, result
from tests.helpers import BRIEF, brief, codes, fast, gaussian, normal

DENSITY = "estimator=density"
STRONG = mine.tasks.gaussian(12, 0.99)  # 23.5 nats, far beyond any bound


def test_the_networks_densities_integrate_to_one():
    torch.manual_seed(0)
    network = DensityNetwork(3, [2], [torch.eye(2)[None], 0.5 * torch.eye(2)[None]], [8])
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        axis = torch.linspace(-30, 30, 401)
        grid = torch.cartesian_prod(axis, axis, torch.arange(2.0))
        y = torch.cat([grid, 1 - grid[:, 2:]], 1)[None]
        for logs in (network.conditional(torch.randn(1, 1, 5), y), network.marginal(y)):
            assert logs.double().sum(-1).exp().sum() * 0.15**2 == pytest.approx(1, abs=0.002)


def test_a_mixture_and_its_marginal_have_scipys_densities():
    means, roots, values = normal(2, 3), normal(2, 3, 3, seed=1), normal(20, 3, seed=2)
    shapes = roots @ roots.transpose(0, 2, 1) + np.eye(3)
    mixture = StudentMixture(*map(torch.tensor, (np.log([0.3, 0.7]), means, np.linalg.cholesky(shapes))), 4.0)
    for kept in (slice(None), slice(1, None)):
        parts = [stats.multivariate_t(means[k, kept], shapes[k, kept, kept], 4).pdf(values[:, kept]) for k in (0, 1)]
        found = mixture.marginal(kept).log_density(torch.tensor(values[:, kept]))
        assert found.numpy() == pytest.approx(np.log(0.3 * parts[0] + 0.7 * parts[1]), abs=1e-5)


def test_by_name_it_gives_mi_and_nothing_calls_it_a_bound(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = brief(*STRONG.sample(3000), DENSITY, "output_dir=out")
    assert found.mi == pytest.approx(STRONG.mi, rel=0.02)
    assert (found.estimator, found.is_bound, found.p_value < 0.001) == ("density", False, True)
    (run,) = mlflow_runs(tmp_path)
    drawn = [own.get_text() for own in found.plot().findobj(lambda own: hasattr(own, "get_text"))]
    assert "bound" not in " ".join([str(found), *drawn, *run.data.metrics, run.data.tags["mlflow.note.content"]])


def test_the_default_keeps_the_bound_and_says_that_it_falls_short():
    x, y = STRONG.sample(3000)
    found, alone = brief(x, y), brief(x, y, "estimator=critic")
    assert (found.mi, found.interval, found.estimator) == (alone.mi, alone.interval, "critic")
    assert alone.best_estimate is None and "falls_short" not in codes(alone)
    assert found.best_estimate == pytest.approx(STRONG.mi, rel=0.02)
    assert found.best_interval[0] < STRONG.mi < found.best_interval[1] < 1.15 * STRONG.mi
    assert "falls_short" in codes(found)
    assert found.health["second_opinion"]["steps"] == found.steps == found.health["steps"] == 10
    assert "at least" in str(found) and f"{found.best_estimate:.3f}" in str(found)


def test_a_weak_bound_costs_no_second_fit(monkeypatch):
    monkeypatch.setattr(mine.Density, "estimate", lambda *_: pytest.fail("the density models ran"))
    found = brief(*gaussian(2, 0.8, 2000))
    assert found.best_interval[0] < 1.022 < found.best_interval[1] < 1.25


def test_the_gap_gives_back_what_many_parameters_cost():
    task = mine.tasks.gaussian(20, 0.4)
    runs = [brief(*task.sample(3000, seed)) for seed in range(2)]
    assert np.mean([own.mi for own in runs]) < task.mi - 0.1
    assert np.mean([own.best_estimate for own in runs]) == pytest.approx(task.mi, abs=0.07)


def test_memorised_labels_do_not_lift_it_past_the_truth():
    label = np.arange(1000) % 2
    x = normal(1000, 100) + 0.1 * (2 * label[:, None] - 1)  # a sign plus unit noise, which is 0.337 nats
    found = fast(x, label, "training.max_steps=60")
    assert found.mi < found.best_estimate < 0.337 + 0.05 < found.best_interval[1] + 0.05


@pytest.mark.parametrize(("name", "tolerance"), [("student-8", 0.15), ("mixture-5-of-4", 0.25)])
def test_mixtures_draw_heavy_tails_and_clusters(name, tolerance):
    task = mine.tasks.get(name)
    assert brief(*task.sample(5000), DENSITY, "training.folds=2").mi == pytest.approx(task.mi, abs=tolerance)


def test_the_network_learns_what_no_closed_form_sees():
    x, noise = normal(3000, 2), normal(3000, seed=1)
    y = x.prod(1) + 0.3 * noise
    untrained, trained = (fast(x, y, DENSITY, "estimator.mixtures=false", f"training.max_steps={n}") for n in (1, 150))
    assert untrained.mi < 0.1
    assert trained.mi == pytest.approx(mine.tasks.get("product").mi, abs=0.15)


def test_codes_and_numbers_together():
    rng = np.random.default_rng(0)
    code, (a, noise) = rng.integers(4, size=3000), normal(2, 3000)
    x = pd.DataFrame({"site": np.array(list("nesw"))[code], "a": a})
    y = pd.DataFrame({"side": np.array(list("lr"))[code % 2], "b": a + noise})
    assert fast(x, y, DENSITY, "training.max_steps=120").mi == pytest.approx(1.5 * math.log(2), abs=0.08)


UNRELATED = {
    "wide": lambda rng: rng.normal(size=(1000, 100)),
    "heavy-tailed": lambda rng: rng.standard_cauchy((1000, 4)) ** 3,
    "clustered": lambda rng: 20 * rng.normal(size=(6, 3))[rng.integers(6, size=1000)] + rng.normal(size=(1000, 3)),
    "tied": lambda rng: rng.lognormal(size=(1000, 3)).round(1) * (rng.random((1000, 3)) < 0.3),
    "on a line": lambda rng: rng.normal(size=(1000, 1)) * [1, 2, -1],
}


@pytest.mark.parametrize("kind", UNRELATED)
def test_it_invents_nothing(kind):
    rng = np.random.default_rng(0)
    found = fast(UNRELATED[kind](rng), UNRELATED[kind](rng), DENSITY, "training.max_steps=40", "training.folds=2")
    assert abs(found.mi) < 0.03 and found.best_estimate < 0.03 and found.p_value > 0.01


@pytest.mark.parametrize("step", [1, 0.01, 0.00488])
def test_a_grid_holds_no_more_than_its_entropy_though_no_value_repeats(step):
    rng = np.random.default_rng(0)
    x = rng.integers(100_000, size=1500)
    found = brief(step * x, step * (x + (rng.random(1500) < 0.3)), DENSITY, "training.folds=2")
    assert 10 < found.mi <= found.best_estimate < math.log(100_000) - stats.bernoulli.entropy(0.3) + 0.1


def test_one_row_that_is_far_out_on_both_sides_adds_little():
    x, y = gaussian(8, 0.95, 600)
    clean = brief(x, y, DENSITY).mi
    x[7] = y[7] = -9999
    assert brief(x, y, DENSITY).mi < clean + 0.1


def test_near_copies_within_subjects_are_not_taken_for_a_function():
    subject = np.repeat(np.arange(150), 4)
    x, y = (side[subject] + 0.001 * normal(600, 2, seed=at) for at, side in enumerate(gaussian(2, 0.95, 150, seed=5)))
    assert "open_interval" not in codes(brief(x, y, DENSITY, groups=subject))


def test_a_function_has_no_top_and_that_is_stored_as_null(tmp_path):
    x = normal(1500)
    found = brief(x, x**3, f"output_dir={tmp_path}/out", "tracking.enabled=false")
    assert found.best_interval[1] == math.inf and "open_interval" in codes(found)
    assert json.loads((tmp_path / "out" / "result.json").read_text())["best_interval"][1] is None
    assert mine.Result.read(tmp_path / "out").best_interval == found.best_interval
    assert "or more" in str(found)


def test_a_screen_shows_both_numbers():
    x, y = gaussian(1, 0.8, 600)
    answers = mine.screen(pd.DataFrame({"a": x[:, 0], "b": normal(600, seed=3)}), y, overrides=BRIEF)
    assert list(answers.table["best_estimate"]) == [answers.results[name].best_estimate for name in "ab"]
    assert "best guess" in repr(answers) and "lower bounds" in repr(answers)


def test_a_fault_stops_the_density_estimator_but_costs_the_default_only_its_second_opinion(monkeypatch):
    forward = DensityNetwork.forward
    monkeypatch.setattr(DensityNetwork, "forward", lambda *arguments: forward(*arguments) * math.nan)
    x, y = STRONG.sample(600)
    with pytest.raises(GradientHealthError, match="non_finite"):
        brief(x, y, DENSITY)
    found = brief(x, y)
    assert found.mi > 5 and found.best_interval[1] == math.inf and "non_finite" in codes(found)


@pytest.mark.parametrize("key", ["estimator.hidden=[0]", "estimator.negatives=2", "+estimator.depth=3"])
def test_a_wrong_key_is_refused_before_the_critic_trains(key, monkeypatch):
    monkeypatch.setattr(mine.MINE, "training_step", lambda *_: pytest.fail("it trained"))
    with pytest.raises(mine.InputError, match=key.lstrip("+").split("=")[0]):
        brief(*gaussian(1, 0.5, 100), key)


@pytest.fixture
def strong_job(tmp_path):
    x, y = gaussian(3, 0.99, 700)  # 5.876 nats
    np.savez(tmp_path / "pairs.npz", x=x, y=y)
    return [*STEPS, "data=file", "data.path=pairs.npz", "data.x=x", "data.y=y", "training.max_steps=20"]


def test_a_job_that_is_stopped_in_its_second_opinion_resumes_to_the_same_numbers(tmp_path, strong_job):
    Train(tmp_path, *strong_job, "output_dir=whole").ends_with(0)
    tripwire = Tripwire("os.rename", "fit-density.ckpt", 7, signal.SIGTERM)
    Train(tmp_path, *strong_job, "output_dir=cut", "checkpoint_seconds=0", tripwire=tripwire).ends_with(75)
    Train(tmp_path, *strong_job, "output_dir=cut").ends_with(0)
    assert numbers(tmp_path / "cut") == numbers(tmp_path / "whole")
    assert result(tmp_path / "cut")["best_interval"] == result(tmp_path / "whole")["best_interval"]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["auto", "density"])
@pytest.mark.parametrize("parallel", ["folds", "batches"])
def test_two_devices_share_it(tmp_path, strong_job, parallel, estimator):
    keys = ["devices=2", f"parallel={parallel}", f"estimator={estimator}", "output_dir=out"]
    Train(tmp_path, *strong_job, *keys).ends_with(0)
    assert result(tmp_path / "out")["best_estimate"] == pytest.approx(5.876, abs=0.25)

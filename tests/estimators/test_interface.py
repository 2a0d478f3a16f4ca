"""Estimators are objects, and a new one needs nothing but the interface."""

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import mine
from mine.config.compose import compose
from mine.estimators.chosen import estimators_of
from tests.end_to_end.processes import CHECKOUT, mlflow_runs, result
from tests.helpers import gaussian, normal


@dataclass(frozen=True)
class Gaussian(mine.Estimator):
    """The log density of y under a linear regression on x, less that of y alone."""

    shrinkage: float = 1.0
    offset: float = 0.0
    hidden: list[int] = field(default_factory=list)  # unused, and named as one of Density's

    def estimate(self, pairs, splits, runtime):
        x, y = pairs.x.numeric[:], pairs.y.numeric[:][:, 0]
        means = [self.shrinkage * x @ np.linalg.lstsq(x[split.train], y[split.train])[0] for split in splits]
        noise = [np.var((y - mean)[split.train]) for mean, split in zip(means, splits, strict=True)]

        def score(k, rows):
            return y[rows] ** 2 / (2 * y.var()) - (y[rows] - means[k][rows, None]) ** 2 / (2 * noise[k])

        def scores(rows):
            return np.float32([score(*fold) + self.offset for fold in enumerate(rows)])

        return mine.Estimate.from_scores(scores, splits)


BY_NAME = ["estimator=custom", f"estimator._target_={__name__}.Gaussian"]
X, Y = gaussian(1, 0.9, 2000)


def test_it_gets_an_interval_a_p_value_a_result_file_and_an_mlflow_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = mine.estimate(X, Y, estimator=Gaussian(), output_dir="out")
    assert found.interval[0] < 0.830 < found.interval[1] < found.interval[0] + 0.15
    assert found.p_value < 0.001
    assert (result(tmp_path / "out")["mi"], mine.Result.read("out").estimator) == (found.mi, "gaussian")
    (run,) = mlflow_runs(tmp_path)
    assert (run.info.status, run.data.metrics["mi"]) == ("FINISHED", found.mi)
    with pytest.raises(mine.InputError, match="shrinkage"):
        mine.estimate(X, Y, estimator=Gaussian(0.5), output_dir="out")


@pytest.mark.parametrize("offset", [-1000, -105, 100])
def test_scores_may_carry_any_constant(offset):
    found, plain = (mine.estimate(X, Y, estimator=Gaussian(offset=nats)) for nats in (offset, 0))
    assert found.interval == pytest.approx(plain.interval, abs=1e-3)


def test_scores_that_are_not_finite_name_their_estimator():
    with pytest.raises(mine.GradientHealthError, match="gaussian estimator"):
        mine.estimate(X, Y, estimator=Gaussian(np.nan))


def test_the_manuals_estimator_runs_as_written():
    manual, names = (CHECKOUT / "docs" / "python.md").read_text(), {"mine": mine}
    exec(manual.split("### Your own estimator")[1].split("```")[1].removeprefix("python"), names)
    assert 0.2 < mine.estimate(10 * X + 50, Y, estimator=names["Product"]()).mi < 0.830


def test_it_gets_conditional_information():
    z, a, b = normal(3, 3000)
    assert mine.estimate(z + a, z + a + b, given=z, estimator=Gaussian()).mi == pytest.approx(np.log(2) / 2, abs=0.05)


class ShortOnGiven(Gaussian):
    def estimate(self, pairs, splits, runtime):
        return Gaussian(1.0 if "idle" in pairs.x.numeric_names else 0.1).estimate(pairs, splits, runtime)


def test_what_the_bound_of_given_misses_is_no_conditional_information():
    z, noise, idle = normal(3, 3000)
    x, y = pd.DataFrame({"idle": idle}), (z + noise).clip(min=0)  # ties keep y from being standardised by z
    found = mine.estimate(x, y - y.mean(), given=z, estimator=[ShortOnGiven(), Gaussian()])
    assert found.mi == pytest.approx(0, abs=0.02)
    assert found.p_value > 0.05


def test_the_first_of_a_list_gives_mi_and_the_best_gives_the_best_estimate():
    found = mine.estimate(X, Y, estimator=[Gaussian(0.3), Gaussian()])
    assert found.mi < 0.5
    assert found.best_estimate == pytest.approx(0.830, abs=0.05)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["estimator=critic"], mine.Critic()),
        (["estimator=density"], mine.Density()),
        (
            ["estimator=critic", "bound=smile", "bound.clip=3", "encoder.gem.p=2"],
            mine.Critic(bound="smile", clip=3, gem_p=2),
        ),
        (["estimator=density", "estimator.hidden=[8]", "training.max_steps=5"], mine.Density(hidden=[8], max_steps=5)),
        ([*BY_NAME, "+estimator.shrinkage=0.5", "preset=fast"], Gaussian(0.5)),
        ([*BY_NAME, "+estimator.hidden=[96,96,96]"], Gaussian(hidden=[96, 96, 96])),
    ],
)
def test_hydra_builds_the_same_objects(overrides, expected):
    assert estimators_of(compose(overrides)) == [expected]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"overrides": ["estimator.name=nowhere"]}, "nowhere"),
        ({"overrides": ["estimator=custom", "estimator._target_=math.pi"]}, "math.pi"),
        ({"overrides": ["+estimator._target_=math.pi"]}, "estimator=custom"),
        ({"overrides": [*BY_NAME, "+estimator.shrinkage=much"]}, "shrinkage.*much"),
        ({"overrides": ["estimator=density", "encoder.x._target_=no.such.Net"]}, "Nothing uses encoder.x"),
        ({"overrides": ["+estimator.hiden=3"]}, "Nothing uses estimator.hiden"),
        ({"overrides": ["+training.max_step=3"]}, "Nothing uses training.max_step"),
        ({"overrides": ["training.max_steps=7"], "estimator": mine.Critic(max_steps=5)}, "training.max_steps"),
        ({"estimator": mine.Critic}, r"Critic\(\)"),
        ({"estimator": []}, "estimator must be"),
        ({"preset": "quick"}, "fast"),
        ({"device": "tpu"}, "cpu"),
        ({"max_steps": 5}, "mine.Critic"),
    ],
)
def test_what_nothing_uses_is_refused_before_any_training(keywords, words, monkeypatch):
    monkeypatch.setattr("lightning.pytorch.Trainer.fit", lambda *_: pytest.fail("it trained"))
    with pytest.raises((mine.InputError, TypeError), match=words):
        mine.estimate(X, Y, **keywords)


@pytest.mark.parametrize(
    "options", [{"max_steps": 0}, {"bound": "mien"}, {"bound": "dv", "alpha": 0.5}, {"x_encoder": nn.ReLU}]
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(mine.InputError, match=list(options)[-1]):
        mine.Critic(**options)


def test_an_object_keeps_its_options_and_takes_the_rest_from_the_preset():
    found = mine.estimate(X, Y, estimator=mine.Critic(max_steps=4, correction=()), preset="fast")
    assert (found.steps, len(found.fold_estimates)) == (4, 3)
    assert found.critic.parts[0].architecture.x.hidden == (32, 32)


class FirstColumn(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, 8), nn.BatchNorm1d(8), nn.Tanh())

    def forward(self, x):
        return self.layers(x[:, :1])


def test_an_encoder_that_hides_x_shows_nothing_and_is_not_taken_for_another(tmp_path):
    def ask(weights):
        module, x = nn.Linear(2, 1, bias=False).requires_grad_(False), np.c_[X[:400], normal(400, seed=1)]
        module.weight[:] = torch.tensor(weights)
        critic, quiet = mine.Critic(x_encoder=module, max_steps=30), ["tracking.enabled=false"]
        return mine.estimate(x, Y[:400], estimator=critic, preset="fast", output_dir=tmp_path, overrides=quiet)

    assert ask([0, 1]).p_value > 0.05
    with pytest.raises(mine.InputError, match="weights"):
        ask([1, 0])


def test_each_fold_trains_a_copy_of_a_module_and_the_original_is_untouched(tmp_path):
    (x, y), module = gaussian(2, 0.8, 1500), FirstColumn()
    before = deepcopy(module.state_dict())
    found = mine.estimate(x, y, estimator=mine.Critic(x_encoder=module, max_steps=100), preset="fast")
    assert found.mi == pytest.approx(0.511, abs=0.1)  # of 1.022 in both columns
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items()) and module.training
    copies = [part for part in found.critic.parts[0].network.modules() if isinstance(part, FirstColumn)]
    assert len({float(part.layers[0].weight.sum()) for part in (module, *copies)}) == 4

    found.critic.save(tmp_path / "critic.safetensors")
    with pytest.raises(mine.InputError, match=r"x_encoder=FirstColumn"):
        mine.load_critic(tmp_path, trust_encoder=True)
    assert np.array_equal(mine.load_critic(tmp_path, x_encoder=FirstColumn()).score(x, y), found.critic.score(x, y))

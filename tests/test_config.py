import pytest

from mine import InputError
from mine.config.compose import CONFIG_DIR, compose, validate
from mine.estimators.chosen import NAMED, estimators_of

OPTIONS = sorted(f"{path.parent.name}={path.stem}" for path in CONFIG_DIR.glob("*/[!_]*.yaml"))


@pytest.mark.parametrize("option", [option for option in OPTIONS if not option.startswith("hydra")])
def test_every_option_composes_and_survives_as_plain_values(option):
    settings = compose([option, *["estimator._target_=mine.Density"] * (option == "estimator=custom")])
    assert validate(settings.model_dump(mode="json")) == settings
    assert estimators_of(settings)


def test_the_config_and_the_estimators_have_the_same_defaults():
    assert tuple(estimators_of(compose([]))) == NAMED["auto"]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("+typo=1", "typo: there is no such key"),
        ("training.max_step=3", "training.max_step"),
        ("training.learning_rate=nan", "training.learning_rate"),
        ("training.folds=1", "training.folds"),
        ("bound=mien", "infonce"),
        ("bound.alpha=2", "bound.alpha"),
        ("precision=fp8", "bf16"),
        ("+health.nonfinite=warn", "non_finite"),
        ("+encoder.x.width=3", "_target_"),
        ("seed=${nowhere}", "nowhere"),
    ],
)
def test_a_wrong_key_or_value_is_named(override, words):
    with pytest.raises(InputError, match=words):
        estimators_of(compose([override]))


def test_whole_numbers_may_have_an_exponent_and_checks_may_be_off():
    settings = compose(["training.max_steps=1e4", "health.no_gradient=off"])
    assert (estimators_of(settings)[0].max_steps, settings.health["no_gradient"]) == (10_000, "off")


def test_a_named_encoder_also_says_how_to_read_the_data():
    settings = compose(["encoder=sequence", "preset=fast"])
    assert (settings.encoder.x.name, settings.data.x_kind) == ("sequence", "sequences")
    assert settings.encoder.hidden == compose(["preset=fast"]).encoder.hidden

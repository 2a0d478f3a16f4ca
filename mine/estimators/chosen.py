"""The estimators that a config names, or that a caller passed, with the config's options."""

from dataclasses import Field, fields, is_dataclass, replace
from functools import cache
from typing import Any

from hydra.utils import get_object

from mine.config.compose import CONFIG_DIR, compose
from mine.config.settings import EstimatorChoice, Settings
from mine.errors import InputError
from mine.estimators.base import Estimator
from mine.estimators.critic.method import Critic
from mine.estimators.density.method import Density
from mine.estimators.neighbours import Neighbours
from mine.estimators.options import key_of

# The first of a list gives `mi`. The others serve the best estimate.
NAMED: dict[str, tuple[Estimator, ...]] = {
    "auto": (Critic(), Neighbours(), Density()),
    "critic": (Critic(),),
    "density": (Density(),),
}


def estimators_of(settings: Settings) -> list[Estimator]:
    """The config fills in the options that an object leaves at their defaults. A key that none takes is an error."""
    if settings.estimator.is_final:
        return list(settings.estimator.objects)
    defaults = {key_of(option): option.default for built_in in NAMED["auto"] for option in _options(built_in)}
    changed = {key: value for key, value in settings.estimator_options().items() if value != defaults.get(key, ...)}
    estimators = []
    used = set(settings.estimator.stored_keys)
    for estimator in settings.estimator.objects or _named(settings.estimator):
        free = {key_of(o): o.name for o in _options(estimator) if getattr(estimator, o.name) == o.default}
        taken = {free[key]: value for key, value in changed.items() if key in free}
        estimators.append(replace(estimator, **taken) if taken else estimator)  # type: ignore[type-var]
        used |= free.keys()
    if unused := [key for key, value in changed.items() if key not in used and (key, value) not in _in_presets()]:
        names = " and ".join(type(estimator).__name__ for estimator in estimators)
        raise InputError(
            f"Nothing uses {', '.join(unused)}: {names} has no such option, or was given its own value. Check the "
            "spelling against `mine-train --help`, leave it out, or choose another estimator."
        )
    return estimators


def _options(estimator: Estimator) -> tuple[Field[Any], ...]:
    return fields(estimator) if is_dataclass(estimator) else ()


def _named(choice: EstimatorChoice) -> tuple[Estimator, ...]:
    if not choice.target:
        if choice.name not in NAMED:
            raise InputError(f"There is no estimator named {choice.name!r}. Choose from: {', '.join(NAMED)}.")
        return NAMED[choice.name]
    try:
        found = get_object(choice.target)
    except (ImportError, ValueError) as error:
        raise InputError(f"The estimator {choice.target} cannot be imported. Check PYTHONPATH.\n{error}") from None
    if not (isinstance(found, type) and issubclass(found, Estimator)):
        raise InputError(f"{choice.target} is no subclass of mine.Estimator.")
    return (found(),)


@cache
def _in_presets() -> list[tuple[str, Any]]:
    """A preset speaks to every estimator, so each may ignore some of it."""
    presets = (compose([f"preset={path.stem}"]) for path in (CONFIG_DIR / "preset").glob("*.yaml"))
    return [item for preset in presets for item in preset.estimator_options().items()]

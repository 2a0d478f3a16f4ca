"""Finds, composes and checks the configs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from mine.config.overrides import quote
from mine.config.settings import Frozen, Settings
from mine.errors import InputError

Group = TypeVar("Group", bound=Frozen)

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the configs inside the package, and a checkout beside it.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def compose(overrides: Sequence[str], seed: int | None = None) -> Settings:
    """The settings for a call from Python, which is quiet unless asked. An override of the seed wins over `seed`."""
    if not isinstance(overrides, list | tuple) or not all(isinstance(override, str) for override in overrides):
        raise InputError(f"overrides must be a list of strings, such as ['preset=fast'], not {overrides!r}.")
    config = _load(("progress=false", *overrides))
    if seed is not None and not any(override.lstrip("+").startswith("seed=") for override in overrides):
        config = config.copy()
        config.seed = int(seed) if isinstance(seed, Integral) else repr(seed)
    return validate(config)


@lru_cache(maxsize=32)
def _load(overrides: tuple[str, ...]) -> DictConfig:
    # Hydra's public `initialize` claims a global, which a caller's own Hydra app may hold. The loader needs none.
    loader = ConfigLoaderImpl(create_config_search_path(str(CONFIG_DIR)))
    try:
        config = loader.load_configuration("train", [quote(override) for override in overrides], RunMode.RUN)
        return _without_hydra(config)
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error).split("\nConfig search path")[0].split("\nTo append")[0].strip()
        raise InputError(f"{cause}\nThe groups and keys are listed by `mine-train --help`.") from None


def validate(config: DictConfig | Mapping[str, Any]) -> Settings:
    """Raises InputError with a line for each key that is wrong."""
    try:
        if isinstance(config, DictConfig):
            plain = OmegaConf.to_container(_without_hydra(config), resolve=True, throw_on_missing=True)
            return Settings.model_validate(plain)
        return Settings.model_validate(config)
    except OmegaConfBaseException as error:
        raise InputError(f"The config cannot be resolved: {error}") from None
    except ValidationError as error:
        raise _invalid(error, config) from None


def validate_group(kind: type[Group], name: str, values: Mapping[str, Any]) -> Group:
    """For the keys of a group that `Settings` leaves to their owner."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise _invalid(error, values, f"{name}.") from None


def _invalid(error: ValidationError, config: Any, prefix: str = "") -> InputError:
    problems = [f"  {prefix}{_key(problem['loc'], config)}: {_explain(problem)}" for problem in error.errors()]
    return InputError("\n".join(["The config is not valid:", *problems]))


def _without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _key(location: tuple[int | str, ...], config: Any) -> str:
    """The dotted key, without the name that pydantic adds for the chosen member of a group."""
    group, *rest = map(str, location)
    node = config.get(group)
    if rest and isinstance(node, Mapping) and rest[0] in [node.get(tag) for tag in ("name", "source", "kind")]:
        del rest[0]
    return ".".join([group, *rest])


def _explain(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "extra_forbidden":
        return "there is no such key here. Check its spelling against `mine-train --help`."
    message = problem["msg"].removeprefix("Value error, ")
    return message if problem["type"] in ("missing", "value_error") else f"{message}, not {problem['input']!r}."

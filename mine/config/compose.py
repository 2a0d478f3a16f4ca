"""Finds, composes and checks the configs."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError
from yaml import YAMLError

from mine.config.overrides import quote
from mine.config.settings import Settings
from mine.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the configs inside the package, and a checkout beside it.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
CONFIG_NAME = "train"
HYDRA_VERSION = "1.3"
_hydra_lock = threading.Lock()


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
    with hydra_errors(), _hydra_lock, _callers_hydra_set_aside():
        hydra.initialize_config_dir(str(CONFIG_DIR), "mine", HYDRA_VERSION)
        return hydra.compose(CONFIG_NAME, [quote(override) for override in overrides])


@contextmanager
def _callers_hydra_set_aside() -> Iterator[None]:
    """Initialising Hydra claims globals that a caller's own Hydra app may hold. It gets the same objects back."""
    Plugins.instance()  # they register their configs once, for all apps
    state = Singleton.get_state()
    instances = {kind: kind.instance() for kind in [*state["instances"], Plugins]}
    shared = {kind: instances[kind] for kind in instances.keys() - {GlobalHydra, JobRuntime, VersionBase}}
    Singleton.set_state(state | {"instances": shared})
    try:
        yield
    finally:
        Singleton.set_state(state | {"instances": instances})


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Raises them as InputError, without Hydra's search path or its advice to add a mistyped key with a plus sign."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        message = str(error).split("Config search path:")[0].strip() or str(error.__cause__)
        if message.startswith("Could not override") and "No match in the defaults list" not in message:
            message = (
                f"{message.splitlines()[0]} There is no such key. `mine-train --help` lists the keys, which depend on "
                "the groups chosen: data.path, for one, needs data=file."
            )
        raise InputError(message) from None


def validate(config: DictConfig | Mapping[str, Any]) -> Settings:
    """Raises InputError with a line for each key that is wrong."""
    try:
        if isinstance(config, DictConfig):
            ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            return Settings.model_validate(OmegaConf.to_container(ours, resolve=True, throw_on_missing=True))
        return Settings.model_validate(config)
    except OmegaConfBaseException as error:
        raise InputError(f"The config cannot be resolved: {error}") from None
    except ValidationError as error:
        problems = [f"  {_key(problem['loc'], config)}: {_explain(problem)}" for problem in error.errors()]
        raise InputError("\n".join(["The config is not valid:", *problems])) from None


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

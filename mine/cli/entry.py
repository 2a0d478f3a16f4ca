"""From the command's arguments, through Hydra, to an exit code.

This drives Hydra's `Hydra` object itself, because `@hydra.main` drops a job's return value, answers every error with
exit code 1, and refuses a flag between two overrides.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra._internal.utils import _run_hydra, create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from mine.cli.exits import explain
from mine.cli.invocation import Invocation
from mine.cluster.signals import stop
from mine.config.compose import CONFIG_DIR
from mine.config.overrides import quote
from mine.errors import InputError, Interrupted


def run_command() -> int:
    parser = get_args_parser()
    args = parser.parse_intermixed_args()
    invocation = Invocation.of_this_process()
    OmegaConf.register_new_resolver("output_dir_or_new", invocation.folder, replace=True)
    sys.path.append(str(Path.cwd()))  # so that `mine-train` finds a user's `_target_`, as `python train.py` does
    try:
        with stop.at_once():
            args.overrides = [_checked(override) for override in args.overrides]
            return _dispatch(args, parser, invocation)
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        return explain(InputError(_config_advice(error)))
    except (InputError, Interrupted, OSError) as error:
        return explain(error)


def _dispatch(args: Namespace, parser: ArgumentParser, invocation: Invocation) -> int:
    config_dir, config_name = str(Path(args.config_path or CONFIG_DIR).resolve()), args.config_name or "train"
    if args.help:
        return _show_help(_create_hydra(config_dir, args.config_dir), config_name, parser, args)
    if args.hydra_help or args.cfg or args.info or args.shell_completion:
        os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us
        args.multirun, args.config_path = False, config_dir
        _run_hydra(args, parser, lambda _: None, config_dir, config_name)
        return 0
    from mine.cli.sweep import run_sweep  # only a job needs these, and --help should be quick
    from mine.cli.task import run_task

    hydra = _create_hydra(config_dir, args.config_dir)
    if args.multirun or _is_sweep(hydra, config_name, args.overrides):
        return run_sweep(hydra, config_name, [*args.overrides, "hydra.mode=MULTIRUN"], invocation)
    return hydra.run(config_name, partial(run_task, invocation), args.overrides).return_value.code


def _is_sweep(hydra: Any, config_name: str, overrides: list[str]) -> bool:
    """Whether a config says so. If not, Hydra is left with the config, since composing it again is slow."""
    try:
        config = hydra.compose_config(config_name, overrides, RunMode.RUN, with_log_configuration=True)
    except HydraException:  # a list of values, for one
        if hydra.get_mode(config_name, overrides) == RunMode.MULTIRUN:
            return True
        raise
    if config.hydra.mode == RunMode.MULTIRUN:
        return True
    hydra.compose_config = lambda **_: config
    return False


def _show_help(hydra: Hydra, config_name: str, parser: ArgumentParser, args: Namespace) -> int:
    """Groups are listed by Hydra's repository: its loader copies all sources for each, which takes a second."""
    loader: Any = hydra.config_loader
    loader.get_group_options = loader.repository.get_group_options
    hydra.app_help(config_name, parser, args)
    return 0


def _create_hydra(config_dir: str, own_dir: str | None) -> Hydra:
    search_path = create_config_search_path(config_dir)
    if own_dir is not None:
        if not Path(own_dir).is_dir():
            raise InputError(f"--config-dir {own_dir} is not a folder. Give the one that holds your experiment/.")
        search_path.prepend("command-line", f"file://{Path(own_dir).resolve()}", SearchPathQuery(provider="schema"))
    return Hydra.create_main_hydra2("mine", search_path)


def _checked(override: str) -> str:
    if "=" not in override and not override.startswith("~"):
        raise InputError(
            f"{override!r} is not of the form key=value. A file goes in as data=file data.path=table.csv, and a value "
            "with spaces needs the shell's quotes: 'data.x=[a, b]'."
        )
    return quote(override)


def _config_advice(error: Exception) -> str:
    """Hydra's message, without its search path or its advice to add a mistyped key with a plus sign."""
    message = str(error).split("Config search path:")[0].strip()
    if message.startswith("Could not override") and "No match in the defaults list" not in message:
        return (
            f"{message.splitlines()[0]} There is no such key. Add --help to list the keys, which depend on the groups "
            "chosen: data.path, for one, needs data=file."
        )
    return message or str(error.__cause__)

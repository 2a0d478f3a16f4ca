"""What was typed, and what follows from it: the config, a default output folder, and the command that resumes.

A job goes through Hydra's Compose API, because `@hydra.main` drops its exit code.
"""

import hashlib
import os
import secrets
import shlex
import sys
from argparse import ArgumentParser
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn, Self

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mine.cluster import slurm
from mine.cluster.world import detect_launch
from mine.config.compose import CONFIG_DIR, CONFIG_NAME, HYDRA_VERSION
from mine.config.overrides import quote
from mine.errors import InputError

# With one of these, Hydra shows something and runs no job.
_SHOWING_FLAGS = {
    "--help",
    "-h",
    "--hydra-help",
    "--version",
    "--cfg",
    "-c",
    "--info",
    "-i",
    "--shell-completion",
    "-sc",
}
_SWEEP_FLAGS = ("--multirun", "-m")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    config_name: str
    overrides: list[str]
    has_sweep_flag: bool
    default_folder: str
    launched: bool  # by torchrun or srun, whose own arguments we cannot see

    @classmethod
    def read(cls) -> Self:
        """This process's command, with Hydra initialised for it. `--help` and its like exit here."""
        sys.path.append(str(Path.cwd()))  # so that `mine-train` finds a user's `_target_`, as `python train.py` does
        is_showing = any(word.partition("=")[0] in _SHOWING_FLAGS for word in sys.argv[1:])
        flags = _parser().parse_intermixed_args([] if is_showing else None)
        command = cls(
            words=tuple(sys.orig_argv if sys.argv[0].endswith(".py") else sys.argv),
            config_name=flags.config_name,
            overrides=[*map(_checked, flags.overrides), *_search_path(flags.config_dir)],
            has_sweep_flag=flags.multirun,
            default_folder=f"outputs/{_unique_name(sys.argv[1:])}",
            launched=detect_launch() is not None,
        )
        OmegaConf.register_new_resolver("output_dir_or_new", command.folder, replace=True)
        if is_showing:
            _show()
        hydra.initialize_config_dir(str(Path(flags.config_path).resolve()), "mine", HYDRA_VERSION)
        return command

    def single_job(self) -> DictConfig | None:
        """The job's config, or None for a sweep, which a flag or a config may ask for."""
        if self.has_sweep_flag:
            return None
        try:
            config = hydra.compose(self.config_name, self.overrides, return_hydra_config=True)
        except HydraException:  # a list of values, for one
            if hydra_app().get_mode(self.config_name, self.overrides) == RunMode.MULTIRUN:
                return None
            raise
        if config.hydra.mode == RunMode.MULTIRUN:
            return None
        HydraConfig.instance().set_config(config)  # for ${hydra:...} in a user's config
        return config

    def folder(self, output_dir: object) -> str:
        return self.default_folder if output_dir is None else str(Path(str(output_dir)).expanduser())

    def resume_advice(self, output_dir: object) -> str:
        addition = [] if output_dir is not None else [f"output_dir={self.default_folder}"]
        if self.launched:
            return f"To resume, run the same command{''.join(f' with {word}' for word in addition)}."
        return f"To resume, run: {shlex.join([*self.words, *addition])}"


def hydra_app() -> Any:
    """The object behind `hydra.compose`. It alone composes a sweep, and returns what a sweep's jobs return."""
    return GlobalHydra.instance().hydra


def _parser() -> ArgumentParser:
    """Hydra's flags for running."""
    parser = ArgumentParser(usage="%(prog)s [--multirun] [key=value ...]. --help says more.", add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument(*_SWEEP_FLAGS, action="store_true")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-path", "-cp", default=CONFIG_DIR)
    parser.add_argument("--config-name", "-cn", default=CONFIG_NAME)
    return parser


def _show() -> NoReturn:
    """Hydra refuses a flag between two overrides, so the overrides go first."""
    words = [word for word in sys.argv[1:] if word not in _SWEEP_FLAGS]
    overrides = [word for word in words if _is_override(word)]
    sys.argv[1:] = [*map(quote, overrides), *(word for word in words if word not in overrides)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us
    hydra.main(str(CONFIG_DIR), CONFIG_NAME, HYDRA_VERSION)(lambda _: None)()
    sys.exit(0)


def _is_override(word: str) -> bool:
    return word.startswith("~") or ("=" in word and not word.startswith("-"))


def _checked(override: str) -> str:
    if not _is_override(override):
        raise InputError(
            f"{override!r} is not of the form key=value. A file goes in as data=file data.path=table.csv, and a value "
            "with spaces needs the shell's quotes: 'data.x=[a, b]'."
        )
    return quote(override)


def _search_path(config_dir: str | None) -> list[str]:
    if config_dir is None:
        return []
    if not Path(config_dir).is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder. Give the one that holds your experiment/.")
    source = QuotedString(f"file://{Path(config_dir).resolve()}", Quote.single)
    return [f"hydra.searchpath=[{source.with_quotes()}]"]


def _unique_name(arguments: list[str]) -> str:
    """Under SLURM the name survives a requeue, and tells apart the commands of one batch script."""
    if job := slurm.job_id():
        return f"slurm-{job}-{hashlib.sha256(repr(arguments).encode()).hexdigest()[:6]}"
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"

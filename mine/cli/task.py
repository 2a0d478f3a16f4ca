"""Hydra's task function: one job, alone or in a sweep, in this process or in a process for each rank."""

import atexit
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from mine.cli import prepare_process
from mine.cli.exits import exit_now, explain
from mine.cli.invocation import Invocation
from mine.cli.work import JobOptions, check_names, work
from mine.cluster.signals import EXIT_INTERRUPTED, stop
from mine.cluster.supervisor import supervise
from mine.cluster.world import detect_launch, own_ranks
from mine.config.compose import validate
from mine.config.settings import Settings


@dataclass(frozen=True)
class Outcome:
    code: int
    folder: str | None


def run_task(invocation: Invocation, config: DictConfig, swept_keys: Collection[str] = ()) -> Outcome:
    """A failure is returned, not raised, so that a sweep goes on. An interruption ends the sweep too."""
    prepare_process()  # in a submitted job, this replaces submitit's handlers
    with stop.at_once(False):
        folder = sweep = None
        try:
            folder, sweep = _folder_and_sweep(invocation, config)
            options = JobOptions(invocation.resume_advice(config.output_dir), sweep, _values_of(swept_keys))
            config.output_dir = folder
            code = _start(validate(config), options)
        except Exception as error:
            code = explain(error)
        if code and folder and sweep:
            with suppress(OSError):
                Path(folder).rmdir()  # Hydra made it, and it is empty if the job never started
        # submitit's local executor would take an exit for a crash. Under SLURM, a result would hide the requeue.
        if code == EXIT_INTERRUPTED and os.environ.get("SUBMITIT_EXECUTOR") != "local":
            sys.exit(code)
        if code and os.environ.get("SUBMITIT_EXECUTOR") == "slurm" and sweep and _is_submitted():
            atexit.register(exit_now, code)  # for SLURM to record, once submitit has stored the outcome
        return Outcome(code, folder)


def _values_of(keys: Collection[str]) -> dict[str, str]:
    """This job's, without the quotes that Hydra's grammar wants."""
    pairs = (override.partition("=")[::2] for override in HydraConfig.get().overrides.task)
    return {key.lstrip("+"): value.strip("'\"") for key, value in pairs if key.lstrip("+") in keys}


def _is_submitted() -> bool:
    return "submitit_folder" in HydraConfig.get().launcher


def _folder_and_sweep(invocation: Invocation, config: DictConfig) -> tuple[str, str | None]:
    hydra = HydraConfig.get()
    if hydra.mode != RunMode.MULTIRUN:
        return invocation.folder(config.output_dir), None
    overrides = [override for override in hydra.overrides.task if not override.startswith("output_dir=")]
    print(f"\nJob {hydra.job.num}: {' '.join(overrides)}", flush=True)
    return str(Path(hydra.sweep.dir, str(hydra.sweep.subdir))), str(Path(hydra.sweep.dir).resolve())


def _start(settings: Settings, options: JobOptions) -> int:
    ranks = own_ranks(settings.devices, settings.num_nodes)
    if settings.devices * settings.num_nodes == 1:
        return work(settings, options)
    if detect_launch() is None:  # a launcher's ranks meet first, so that they end together and one of them says why
        check_names(settings)
    if settings.accelerator != "cpu":
        from mine.cluster.devices import check_device

        check_device(settings)  # before any rank starts
    job = HydraConfig.get().job.num if options.sweep else 0
    attempt = f"{job}.{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    config = settings.model_dump(mode="json")
    return supervise("mine.cli.rank", ranks, {"config": config, "options": asdict(options), "attempt": attempt})

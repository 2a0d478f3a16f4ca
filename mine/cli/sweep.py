"""A `--multirun`: its jobs run through Hydra's launcher, and one table and one exit code tell how they ended."""

import atexit
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn
from hydra.types import RunMode
from omegaconf import DictConfig
from submitit.core.utils import UncompletedJobError

from mine.cli import prepare_process
from mine.cli.command import Command, hydra_app
from mine.cli.exits import EXIT_BAD_INPUT, EXIT_UNEXPECTED, EXIT_UNHEALTHY, complain
from mine.cli.job import work
from mine.cluster.signals import EXIT_INTERRUPTED, exit_now, stop
from mine.errors import InputError, Interrupted
from mine.reporting.summary import in_words
from mine.tracking.amend import end_sweep
from mine.tracking.origin import Origin

_ENDINGS = {EXIT_BAD_INPUT: "bad input", EXIT_UNHEALTHY: "unhealthy gradients", EXIT_INTERRUPTED: "interrupted"}


@dataclass(frozen=True)
class Outcome:
    code: int
    folder: Path


def run_sweep(command: Command) -> int:
    """Returns 0 if every job did, and otherwise the first failure's code."""
    overrides = [*command.overrides, "hydra.mode=MULTIRUN"]
    config = hydra_app().compose_config(command.config_name, overrides, RunMode.MULTIRUN)
    folder, resume_advice = Path(config.hydra.sweep.dir), command.resume_advice(config.output_dir)
    submitted = "submitit_folder" in config.hydra.launcher
    if submitted:
        print(f"Submitting the sweep and waiting for it. The jobs' logs are under {folder / '.submitit'}.", flush=True)
        if config.accelerator != "cpu" and not _asks_for_gpus(config.hydra.launcher):
            complain(
                "These jobs ask for no GPU, so they will have only the CPU. To use GPUs, add "
                f"hydra.launcher.gpus_per_node={config.devices}. accelerator=cpu hides this notice."
            )
        if "partition" in config.hydra.launcher and not shutil.which("sbatch"):
            raise InputError("Nothing was submitted, because there is no sbatch here. Run this on a SLURM login node.")
    swept_keys, size = _swept(config, overrides)
    task = partial(_sweep_job, Origin(resume_advice=resume_advice, sweep_size=size), swept_keys)
    verdict: str | None = "KILLED"  # on the jobs that leave no MLflow run
    try:
        with stop.at_once(submitted):  # waiting has nothing to save
            batches = hydra_app().multirun(command.config_name, task, overrides)
        jobs = [job for batch in batches for job in batch]
        codes = [job.return_value.code for job in jobs]
        verdict = "KILLED" if EXIT_INTERRUPTED in codes else "FAILED" if any(codes) else None
    except UncompletedJobError as error:
        if isinstance(error.__cause__, subprocess.CalledProcessError):
            raise InputError(
                f"Nothing was submitted, because SLURM refused the sweep:\n{error}\nIts options are the keys under "
                "hydra.launcher."
            ) from None
        complain(f"{error}\n\nThat job was lost; any others go on, and write to {folder}. {resume_advice}")
        return EXIT_UNEXPECTED
    except Interrupted as error:
        verdict = None if submitted else verdict
        complain(f"{error} {'Submitted jobs go on until you cancel them. ' if submitted else ''}{resume_advice}")
        return EXIT_INTERRUPTED
    finally:
        if verdict:
            end_sweep(folder, size, verdict)
        if folder == Path(command.default_folder) and not command.launched:
            _remove_if_unused(folder)
    print(f"\nSweep in {folder}:\n{_table(jobs)}")
    if EXIT_INTERRUPTED in codes:
        complain(resume_advice)
    return next((code for code in codes if code), 0)


def _sweep_job(origin: Origin, swept_keys: Collection[str], config: DictConfig) -> Outcome:
    """Hydra's task function. A failure is returned, so that the sweep goes on. An interruption ends the sweep too."""
    prepare_process()  # in a submitted job, this replaces submitit's handlers
    hydra = HydraConfig.get()
    sweep, folder = Path(hydra.sweep.dir).resolve(), Path(hydra.sweep.dir, str(hydra.sweep.subdir))
    overrides = [override for override in hydra.overrides.task if not override.startswith("output_dir=")]
    print(f"\nJob {hydra.job.num}: {' '.join(overrides)}", flush=True)
    config.output_dir = str(folder)
    code = work(
        config, replace(origin, sweep=str(sweep), number=hydra.job.num, swept=_values_of(swept_keys, overrides))
    )
    if code:
        with suppress(OSError):
            folder.rmdir()  # Hydra made it, and it is empty if the job never started
    executor = os.environ.get("SUBMITIT_EXECUTOR")
    # submitit's local executor would take an exit for a crash. Under SLURM, a result would hide the requeue.
    if code == EXIT_INTERRUPTED and executor != "local":
        sys.exit(code)
    if code and executor == "slurm" and "submitit_folder" in hydra.launcher:
        atexit.register(exit_now, code)  # for SLURM to record, once submitit has stored the outcome
    return Outcome(code, folder)


def _values_of(keys: Collection[str], overrides: list[str]) -> dict[str, str]:
    """Without the quotes that Hydra's grammar wants."""
    pairs = (override.partition("=")[::2] for override in overrides)
    return {key.lstrip("+"): value.strip("'\"") for key, value in pairs if key.lstrip("+") in keys}


def _swept(config: DictConfig, overrides: list[str]) -> tuple[list[str], int]:
    """The keys, from the command line or `hydra.sweeper.params`, and the number of jobs: 0 if a plugin chooses them."""
    in_config = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    parsed = OverridesParser.create(hydra_app().config_loader).parse_overrides([*in_config, *overrides])
    latest = {override.get_key_element().lstrip("+"): override for override in parsed}
    swept = {key: override for key, override in latest.items() if override.is_sweep_override()}
    is_grid = config.hydra.sweeper["_target_"].endswith("BasicSweeper")
    return list(swept), math.prod(len([*values.sweep_iterator()]) for values in swept.values()) if is_grid else 0


def _asks_for_gpus(launcher: DictConfig) -> bool:
    """In any of SLURM's ways, such as gpus_per_task=1, gres=gpu:1 or sbatch's own variables."""
    options = {**launcher, **(launcher.get("additional_parameters") or {})}
    if "partition" in launcher:  # the local executor has none, and ignores the variables
        options |= {name.lower(): value for name, value in os.environ.items() if name.startswith("SBATCH_")}
    return any(
        value and ("gpus" in str(name) or ("gres" in str(name) and "gpu" in str(value)))
        for name, value in options.items()
    )


def _table(jobs: list[JobReturn]) -> str:
    overrides = [list(job.overrides or []) for job in jobs]
    shared = set.intersection(*map(set, overrides))
    labels = [" ".join(override for override in of_job if override not in shared) for of_job in overrides]
    width = max(map(len, labels))
    rows = zip(labels, jobs, strict=True)
    return "\n".join(f"{at:>4}  {label:{width}}  {_ending(job.return_value)}" for at, (label, job) in enumerate(rows))


def _ending(outcome: Outcome) -> str:
    if outcome.code:
        return f"{_ENDINGS.get(outcome.code, 'crashed')} (exit code {outcome.code})"
    file = outcome.folder / "result.json"
    if not file.exists():  # many questions have a table in its place
        return "done"
    result = json.loads(file.read_bytes())
    codes = [warning["code"] for warning in result["warnings"]]
    return "  ".join([in_words(result["mi"], result["p_value"], codes, result["conditional"], " nats"), *codes])


def _remove_if_unused(folder: Path) -> None:
    """Hydra makes the folder before it knows whether any job can start."""
    if [path.name for path in folder.glob("*")] == ["multirun.yaml"]:
        (folder / "multirun.yaml").unlink()
        folder.rmdir()

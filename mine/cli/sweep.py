"""A `--multirun`: its jobs run through Hydra's launcher, and one table and one exit code tell how they ended."""

import json
import os
from functools import partial
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn
from hydra.types import RunMode
from omegaconf import DictConfig
from submitit.core.utils import FailedJobError, UncompletedJobError

from mine.cli.exits import EXIT_BAD_INPUT, EXIT_UNEXPECTED, EXIT_UNHEALTHY, complain
from mine.cli.invocation import Invocation
from mine.cli.task import Outcome, run_task
from mine.cluster.signals import EXIT_INTERRUPTED
from mine.errors import Interrupted

_ENDINGS = {EXIT_BAD_INPUT: "bad input", EXIT_UNHEALTHY: "unhealthy gradients", EXIT_INTERRUPTED: "interrupted"}


def run_sweep(hydra: Hydra, config_name: str, overrides: list[str], invocation: Invocation) -> int:
    """Returns 0 if every job did, and otherwise the first failure's code."""
    config = hydra.compose_config(config_name, overrides, RunMode.MULTIRUN)
    folder, resume_advice = Path(config.hydra.sweep.dir), invocation.resume_advice(config.output_dir)
    submitted = "submitit_folder" in config.hydra.launcher
    if submitted:
        print(f"Submitting the sweep and waiting for it. The jobs' logs are under {folder / '.submitit'}.", flush=True)
        if config.accelerator != "cpu" and not _asks_for_gpus(config.hydra.launcher):
            complain(
                "These jobs ask for no GPU, so they will have only the CPU. To use GPUs, add "
                f"hydra.launcher.gpus_per_node={config.devices}. accelerator=cpu hides this notice."
            )
    try:
        task = partial(run_task, invocation, swept_keys=_swept_keys(config, overrides))
        batches = hydra.multirun(config_name, task, overrides)
    except (FailedJobError, UncompletedJobError) as error:
        complain(f"{error}\n\nThat job was lost; any others go on, and write to {folder}. {resume_advice}")
        return EXIT_UNEXPECTED
    except Interrupted as error:
        complain(f"{error} {'Submitted jobs go on until you cancel them. ' if submitted else ''}{resume_advice}")
        return EXIT_INTERRUPTED
    finally:
        if folder == Path(invocation.default_folder) and not invocation.launched:
            _remove_if_unused(folder)
    jobs = [job for batch in batches for job in batch]
    print(f"\nSweep in {folder}:\n{_table(jobs)}")
    codes = [job.return_value.code for job in jobs]
    if EXIT_INTERRUPTED in codes:
        complain(resume_advice)
    return next((code for code in codes if code), 0)


def _swept_keys(config: DictConfig, overrides: list[str]) -> list[str]:
    """On the command line, or in a config's `hydra.sweeper.params`."""
    in_config = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    parsed = OverridesParser.create().parse_overrides([*in_config, *overrides])
    is_swept = {override.get_key_element().lstrip("+"): override.is_sweep_override() for override in parsed}
    return [key for key in is_swept if is_swept[key]]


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
    labels = [" ".join(each for each in own if not all(each in other for other in overrides)) for own in overrides]
    width = max(map(len, labels))
    rows = zip(labels, jobs, strict=True)
    return "\n".join(f"{at:>4}  {label:{width}}  {_ending(job.return_value)}" for at, (label, job) in enumerate(rows))


def _ending(outcome: Outcome) -> str:
    if outcome.code:
        return f"{_ENDINGS.get(outcome.code, 'crashed')} (exit code {outcome.code})"
    file = Path(str(outcome.folder), "result.json")
    if not file.exists():  # many questions have a table in its place
        return "done"
    result = json.loads(file.read_bytes())
    return "  ".join([f"{result['mi']:.3f} nats", *(warning["code"] for warning in result["warnings"])])


def _remove_if_unused(folder: Path) -> None:
    """Hydra makes the folder before it knows whether any job can start."""
    if [path.name for path in folder.glob("*")] == ["multirun.yaml"]:
        (folder / "multirun.yaml").unlink()
        folder.rmdir()

"""The way in from Python."""

from collections.abc import Sequence
from typing import Any, Unpack

from mine import pipeline
from mine.config.keywords import Keywords, dates_of, settings_of
from mine.data.convert import split_pairs
from mine.data.load import make_pairs
from mine.errors import InputError
from mine.result import Result
from mine.training.isolation import callers_device


def estimate(
    x: Any,
    y: Any = None,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    **keywords: Unpack[Keywords],
) -> Result:
    """Estimate the mutual information I(x; y), or I(x; y | given), in nats.

    It gives the same number as `train.py` on the same data and seed, and leaves the caller's state alone. It runs
    on the GPU of the tensors passed in, or else on the current CUDA device, or else on the CPU.

    Args:
        x, y: one row for each observation: NumPy arrays, tensors, lists or pandas objects. They may be numbers,
            labels, mixed columns, images or sequences. Columns of a Hugging Face dataset work too. Without y, x is a
            torch Dataset or DataLoader of pairs.
        given: columns to condition on.
        groups: each row's subject, where rows of one subject depend on each other.
        seed: decides the folds and the first weights.
        overrides: any other keys of the config, as on the command line, such as ["training.folds=10"].
        time: True if the rows are in time order, or each row's date.
        weights: how much of the population each row stands for, on any scale, as in a survey.
        categorical: columns to read as categories.
        estimator: "auto", "critic" or "density"; an object such as `Critic(bound="infonce")`; or a list of objects.
        preset: "default", "fast" or "thorough".
        device: "cpu", "cuda" or "cuda:1".
        output_dir, progress: without these, nothing is written or printed.

    Raises:
        InputError: before any training, if the data or the overrides cannot be used.
        GradientHealthError: if a gradient-health check stops the training.
    """
    settings = settings_of(overrides, seed, keywords)
    if settings.question.kind != "single":
        raise InputError("estimate answers one question. For many, call mine.screen or mine.scan_lags.")
    if y is None:
        is_matched = any(column is not None for column in (given, groups, keywords.get("weights")))
        x, y = split_pairs(x, seed, is_matched or settings.data.in_time_order)
    pairs = make_pairs(x, y, given, groups, settings.data, dates_of(keywords))
    with callers_device(settings, keywords.get("device"), x, y, given, groups):
        if settings.output_dir is None:
            result = pipeline.run(pairs, settings)
        else:
            from mine.jobs.folder import as_first_asked
            from mine.jobs.run import run_job  # only a run that writes needs the tracking

            result = run_job(pairs, as_first_asked(settings))
    assert result is not None  # a call from Python is rank 0
    return result

"""Pairs from the config: a built-in task, the digits, or the user's files."""

from dataclasses import replace

from mine.data.build import build_pairs
from mine.data.convert import make_inputs
from mine.data.settings import DataSettings, DigitsData, TaskData
from mine.data.sources import Inputs
from mine.data.variables import Pairs


def load_pairs(settings: DataSettings, seed: int, progress: bool) -> Pairs:
    return build_pairs(load_inputs(settings, seed), settings, progress)


def load_inputs(settings: DataSettings, seed: int) -> Inputs:
    # Each branch imports what only it needs, to keep the start of a run quick.
    if isinstance(settings, TaskData):
        from mine import tasks

        task = tasks.get(settings.name)
        x, y = task.sample(settings.rows, seed)
        return replace(make_inputs(x, y, None, None, settings), true_mi=task.mi)
    if isinstance(settings, DigitsData):
        from sklearn.datasets import load_digits

        digits = load_digits()
        return make_inputs(digits.images[:, None], digits.target, None, None, settings)
    from mine.data.files.select import file_inputs

    return file_inputs(settings)

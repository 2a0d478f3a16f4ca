"""job.json: which job an output folder belongs to."""

from copy import deepcopy
from functools import reduce
from typing import Any, NamedTuple

from mine.formats.versions import Format, Plain, Stored

FORMAT = Format()


class Job(Stored):
    finished: bool
    data: str  # a fingerprint
    config: Plain  # the keys that decide the number, as they were when the job began


class AddedKey(NamedTuple):
    before: Any  # the value that does what was done before the key existed
    default: Any


# A new config key gets a line here, and no stored file changes. A job that lacks the key goes on with `before`.
ADDED_KEYS = {
    "data.independent": AddedKey(True, False),
    "estimator.name": AddedKey("critic", "auto"),
    "estimator.mixtures": AddedKey(True, True),
    "estimator.hidden": AddedKey([96, 96, 96], [96, 96, 96]),
    "estimator.weight_decay": AddedKey(0.2, 0.2),
    "estimator.negatives": AddedKey(256, 256),
    "parallel": AddedKey("batches", "auto"),
    "preprocessing.screen": AddedKey(True, True),
    "preprocessing.start": AddedKey(True, True),
    "preprocessing.standardise": AddedKey(True, True),
    "preprocessing.harmonics": AddedKey(True, True),
    "encoder.patches": AddedKey(False, True),
    "encoder.x.backbone": AddedKey(None, None),
    "encoder.x.finetune": AddedKey(None, None),
    "encoder.y.backbone": AddedKey(None, None),
    "encoder.y.finetune": AddedKey(None, None),
    "encoder.pretrained.max_tokens": AddedKey(512, 512),
    "encoder.pretrained.learning_rate": AddedKey(3e-5, 3e-5),
    "encoder.noise": AddedKey(0.0, 0.3),
    "encoder.gem.cells": AddedKey(1, 2),
    "training.max_batch_values": AddedKey(None, 2**20),
    "training.max_label_batch_size": AddedKey(None, 80),
    "training.needs_lead": AddedKey(False, True),
    "training.input_noise": AddedKey(True, True),
    "evaluation.permutation_test": AddedKey(False, True),
    "evaluation.model_given": AddedKey(False, True),
    "question.lags": AddedKey(None, None),
    "evaluation.calibrate": AddedKey(True, True),
    "evaluation.baselines": AddedKey(False, True),
    "preprocessing.order": AddedKey(False, True),
    "preprocessing.effective_rows": AddedKey(False, True),
}


def reconcile(stored: Plain, live: Plain) -> tuple[Plain, Plain]:
    """Both configs, with the keys that `stored` lacks pinned to their old values. One that the user changed stays."""
    stored, live = deepcopy(stored), deepcopy(live)
    for key, (before, default) in ADDED_KEYS.items():
        *groups, name = key.split(".")
        old, new = (reduce(lambda node, group: node.setdefault(group, {}), groups, own) for own in (stored, live))
        if name in new and name not in old:
            old[name] = before
            if new[name] == default:
                new[name] = before
    return stored, live

"""mine.probe, the way in."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from mine.config.keywords import Keywords, dates_of, settings_of
from mine.config.settings import Settings
from mine.data.load import make_pairs
from mine.data.settings import DataOptions
from mine.data.variables import Pairs
from mine.errors import InputError
from mine.estimators.chosen import estimators_of
from mine.estimators.cross_fit import is_constant
from mine.estimators.linear_first import LinearFirst
from mine.io.torch_data import check_no_repeats, check_order, seeded
from mine.jobs.folder import as_first_asked
from mine.questions.answers import Answers
from mine.questions.batch import ask
from mine.questions.plans import Plan, Question
from mine.questions.probing.answers import LayerAnswers
from mine.questions.probing.batches import read_batch
from mine.questions.probing.layout import KINDS
from mine.questions.probing.record import Recording, find_layers, record
from mine.training.isolation import callers_device

DATASET_BATCH = 64  # rows, where a Dataset is passed in place of batches


def probe(
    model: nn.Module,
    batches: Iterable[Any],
    layers: Sequence[str],
    *,
    about_input: bool = False,
    label: str | None = None,
    mask: str | int | None = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    **keywords: Unpack[Keywords],
) -> Answers:
    """Estimate the mutual information of each of a model's `layers` with the label. The model runs once.

    Args:
        batches: each is (input, label), or a dict with the label in it. A tuple or a dict of inputs is unpacked into
            the model's arguments. Use rows that the model was not trained on. Labels (B, L), padded with -100, give one
            row a token.
        layers: names from `model.named_modules()`, or patterns such as "encoder.layer.*". Of a tuple or dict that
            a layer returns, the first tensor counts.
        about_input: also estimate each layer's information about the input.
        label: the label's key in a dict, if it is not "labels" or "label".
        mask: the key or position among the inputs of a (B, L) mask that is 0 on the padding, if it is not
            "attention_mask" or "mask".
        seed, overrides, keywords: as for `screen`. Without an `estimator`, a critic is trained only for a layer where
            a linear model leaves something.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    model = getattr(model, "_orig_mod", model)  # compiled code would not call new hooks
    chosen = find_layers(model, [layers] if isinstance(layers, str) else layers)
    if dates_of(keywords) is not None:
        raise InputError("probe takes no dates. Put the batches in time order, and pass time=True.")
    settings = as_first_asked(settings_of(overrides, seed, keywords, kind="screen"))
    settings = settings if keywords.get("estimator") else _linear_first(settings)
    check_no_repeats(batches)
    if keywords.get("weights") is not None:
        check_order(batches, "The DataLoader", "the weights")
    if isinstance(batches, Dataset) and not isinstance(batches, IterableDataset):
        batches = DataLoader(batches, DATASET_BATCH)

    with callers_device(settings, keywords.get("device"), next(model.parameters(), None)):
        with seeded(seed):
            read = (read_batch(batch, model, label, mask) for batch in batches)
            found = record(model, chosen, read, about_input, settings.data.channels)
        answers = ask(_plan(found, settings.data), settings, aloud=settings.progress)
    assert answers is not None  # a call from Python is rank 0
    return answers


def _linear_first(settings: Settings) -> Settings:
    """Unless the overrides chose an estimator, or any option of the network, such as an encoder."""
    first = estimators_of(settings)[0]
    if not first.may_settle:
        return settings
    chosen = {"objects": (LinearFirst(first),), "is_final": True}
    return settings.model_copy(update={"estimator": settings.estimator.model_copy(update=chosen)})


def _plan(found: Recording, options: DataOptions) -> Plan:
    options = options.model_copy(update={"channels": "first"})
    pairs = partial(_pairs, sentences=found.sentences)
    questions = [
        Question(name, partial(pairs, x, found.labels, options), {"layer": name}) for name, x in found.layers.items()
    ]
    if found.inputs is not None:
        options = options.model_copy(update={"y_kind": KINDS[found.inputs.ndim]})
        questions += [
            Question(f"{name} and the input", partial(pairs, x, found.inputs, options), {"layer": name})
            for name, x in found.layers.items()
        ]
    label = "the label" if found.sentences is None else "each token's label"
    return Plan(questions, f"Mutual information with {label}, in depth order", LayerAnswers, is_ranked=False)


def _pairs(x: np.ndarray, y: np.ndarray, options: DataOptions, sentences: np.ndarray | None) -> Pairs:
    kind = KINDS[x.ndim] if options.x_kind == "auto" else options.x_kind
    pairs = make_pairs(x, y, None, sentences, options.model_copy(update={"x_kind": kind}))
    if is_constant(pairs):
        return pairs
    # Dead units and blank pixels are ordinary.
    return replace(pairs, notices=tuple(notice for notice in pairs.notices if notice.code != "constant_column"))

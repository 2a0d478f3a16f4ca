"""Runs a frozen backbone once over all rows, which become a table of their tokens' means.

So all that works on columns works on a backbone's output. The table also carries what GeM needs of the tokens.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from mine.backbones.hub import check_unchanged, resolve
from mine.backbones.inputs import PixelValues, TokenIds, check_pixel_range, pixel_range
from mine.backbones.journal import Journal
from mine.backbones.tokens import TokenModel
from mine.data.clean import varies
from mine.data.schema import schema_of
from mine.data.spool import allocate
from mine.data.stores import View, pick_columns, settle
from mine.data.variables import BackboneOutput, Images, Table, Texts, Variable
from mine.errors import InputError
from mine.nn.signed_gem import KNOTS, log_power_means
from mine.storage.critic import Backbone

CPU = torch.device("cpu")


class FrozenPass:
    """Making it loads and tries the model, so that what is wrong shows before any long run."""

    def __init__(self, variable: Texts | Images, wanted: str, side: str, max_tokens: int, rate: float | None) -> None:
        """`rate` is the learning rate, if the backbone is to be fine-tuned afterwards."""
        name, revision = resolve(wanted)
        backbone = Backbone(
            name=name,
            revision=revision,
            reads="texts" if isinstance(variable, Texts) else "images",
            max_tokens=max_tokens,
            pixel_range=pixel_range(variable) if isinstance(variable, Images) else None,
            learning_rate=rate,
        )
        self._model, self._side, self._schema = TokenModel(backbone), side, schema_of(variable)
        self._inputs = _inputs(variable, backbone, self._model, side)
        row = torch.from_numpy(self._inputs[self._inputs.batches()[0][:1]])
        found = {
            "width": self._model.check(row),
            "image_shape": self._inputs.shape[1:] if isinstance(variable, Images) else (),
            "spare": self._model.spare(row) if rate else (),
        }
        self._backbone, self.notices = backbone.model_copy(update=found), self._inputs.notices

    def run(self, device: torch.device, progress: bool, journal: Journal | None = None) -> Table:
        means, power_means = _run(self._model.to(device), self._inputs, self._backbone, device, progress, journal)
        self._model.cpu()
        constant = np.flatnonzero(~varies(means)).tolist()
        schema = self._schema | {"backbone": self._backbone.model_dump(mode="json"), "constant": constant}
        return _table(means, power_means, self._inputs, schema, self._side)


def encode_again(variable: Variable, schema: dict[str, Any], side: str) -> Table:
    """New rows for a trained critic, on the CPU."""
    assert isinstance(variable, Texts | Images)
    backbone = Backbone(**schema["backbone"])
    if isinstance(variable, Images) and backbone.pixel_range:
        check_pixel_range(variable, backbone.pixel_range, side)
    model = _kept_model(backbone)
    inputs = _inputs(variable, backbone, model, side)
    return _table(*_run(model, inputs, backbone, CPU, progress=False), inputs, schema, side)


@lru_cache(maxsize=2)  # a critic's x and y, since it may be asked again and again
def _kept_model(backbone: Backbone) -> TokenModel:
    check_unchanged(backbone)
    return TokenModel(backbone)


def _inputs(variable: Texts | Images, backbone: Backbone, model: TokenModel, side: str) -> TokenIds | PixelValues:
    kind: Callable[..., TokenIds | PixelValues] = TokenIds if isinstance(variable, Texts) else PixelValues
    return kind(variable, backbone, model.model.config, side)


def _run(
    model: TokenModel,
    inputs: TokenIds | PixelValues,
    backbone: Backbone,
    device: torch.device,
    progress: bool,
    journal: Journal | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """(N, width) and (N, knots × 2 × width), in temporary files if they are large."""
    count, title, batches = inputs.shape[0], f"The output of {backbone.name}", inputs.batches()
    means, power_means = (allocate((count, times * backbone.width), title) for times in (1, 2 * len(KNOTS)))
    saved = journal.read(batches, means.shape[1] + power_means.shape[1]) if journal else iter(())
    with tqdm(desc=f"Encoding {backbone.reads}", total=count, unit="row", disable=not progress) as bar:
        for rows in batches:
            if (pooled := next(saved, None)) is None:
                pooled = _pool(model, torch.from_numpy(inputs[rows]).to(device))
                if not np.isfinite(pooled).all():
                    raise InputError(f"{title} is not finite. Check its weights, or choose another backbone.")
                if journal:
                    journal.add(rows, pooled)
            means[rows], power_means[rows] = np.hsplit(pooled, [backbone.width])
            bar.update(len(rows))
    return means, power_means


@torch.no_grad()
def _pool(model: TokenModel, rows: torch.Tensor) -> np.ndarray:
    """Each row's mean token, then its `log_power_means`."""
    tokens, mask = model(rows)
    means = tokens.where(mask[:, None], 0.0).sum(-1) / mask.sum(-1, keepdim=True)
    return torch.cat([means, log_power_means(tokens, mask).flatten(1)], 1).cpu().numpy()


def _table(
    means: np.ndarray, power_means: np.ndarray, inputs: TokenIds | PixelValues, schema: dict[str, Any], side: str
) -> Table:
    kept, names = np.setdiff1d(np.arange(means.shape[1]), schema["constant"]), schema.get("input_names", [side])
    flat = View(inputs, change=lambda block: block.reshape(len(block), -1))
    return Table(
        numeric=settle(pick_columns(means, kept)),
        numeric_names=tuple(f"{names[0]}[{column}]" for column in kept),
        codes=np.empty((len(means), 0), np.int64),
        categorical_names=(),
        categories=(),
        input_names=tuple(names),
        backbone=BackboneOutput(schema, power_means, flat if schema["backbone"]["learning_rate"] else None),
    )

"""MINE as a LightningModule: a critic that ascends a lower bound on mutual information."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from mine.errors import InputError
from mine.nn.bounds import Scores, make_bound
from mine.nn.inputs import CriticInput, Kind, Values, make_critic
from mine.nn.optim import parameter_groups
from mine.nn.pooled import PooledBound
from mine.nn.row_mask import checked_mask, only_rows

_OWN_MODULES = "own_modules"  # in a checkpoint: the arguments that were modules, and so are not among its values


class Trainable(LightningModule):
    """What `fit.train` takes. Its step returns the `loss`, and as `mi` what each copy of `critic` is to raise."""

    critic: nn.Module


class MINE(Trainable):
    """Trains a critic on batches (x, y), from any DataLoader that shuffles. Values are in nats.

    It logs `train/mi`, the bound on each batch, and `val/mi` and `test/mi`, the Donsker-Varadhan bound with one
    partition sum over the mismatched pairs of all batches and ranks.

    Args:
        x_dim, y_dim: a vector's features, a label's classes or a map's channels, after that side's encoder.
        x_encoder, y_encoder: modules that come before the critic, and train with it.
        x_kind, y_kind, critic, hidden, negatives, bound, bound_options: as for `MILoss`.
        learning_rate, weight_decay: for AdamW.
        gem_learning_rate_factor: for GeM's exponents, in place of those of `parameter_groups`.
        log_training: False leaves out `train/mi`, which costs a small model a tenth of its step.

    Modules are not stored in a checkpoint, but their weights are: pass them to `load_from_checkpoint` again.
    """

    def __init__(
        self,
        x_dim: int | None,
        y_dim: int | None,
        *,
        x_encoder: nn.Module | None = None,
        y_encoder: nn.Module | None = None,
        x_kind: Kind = "vector",
        y_kind: Kind = "vector",
        critic: Literal["separable", "joint"] | nn.Module = "separable",
        hidden: Sequence[int] = (64, 64, 32),
        negatives: int | None = None,
        bound: str = "mine",
        learning_rate: float = 2e-3,
        weight_decay: float = 0.0,
        gem_learning_rate_factor: float | None = None,
        log_training: bool = True,
        **bound_options: Any,
    ) -> None:
        super().__init__()
        if not (0 < learning_rate < math.inf and 0 <= weight_decay < math.inf):
            raise InputError(
                f"learning_rate must be above 0 and weight_decay 0 or more, not {learning_rate} and {weight_decay}."
            )
        self._x, self._y = CriticInput("x", x_dim, x_kind), CriticInput("y", y_dim, y_kind)
        self.x_encoder, self.y_encoder = x_encoder, y_encoder
        self.critic = make_critic(critic, self._x, self._y, hidden, negatives)
        self.bound = make_bound(bound, **bound_options)
        self._held_out = PooledBound()

        parts = {"x_encoder": x_encoder, "y_encoder": y_encoder, "critic": critic}
        self._own_modules = [name for name, part in parts.items() if isinstance(part, nn.Module)]
        self.save_hyperparameters(ignore=self._own_modules)
        # NumPy's numbers and Hydra's lists would save, and then fail to load with weights_only.
        self.hparams.update({name: _plain(value) for name, value in self.hparams.items()})

    def forward(self, x: Any, y: Any) -> Scores:
        """The scores of a batch's true pairs, `.positive`, and of its mismatched ones, `.negative`."""
        dtype = next(self.parameters()).dtype
        xs = self._x.read(x if self.x_encoder is None else self.x_encoder(x), dtype)
        ys = self._y.read(y if self.y_encoder is None else self.y_encoder(y), dtype)
        self._x.check_classes(xs[0])
        self._y.check_classes(ys[0])
        checked_mask(xs[0], ys[0], None)
        scores = self.critic(_unwrapped(xs), _unwrapped(ys), self.hparams["negatives"])
        is_lone_row = scores.positive.shape[-1] == 1  # which has no mismatched pair, and so does not count
        return only_rows(scores, xs[0].new_zeros(1, dtype=torch.bool)) if is_lone_row else scores

    def training_step(self, batch: Sequence[Any], batch_idx: int) -> dict[str, Tensor]:
        """A critic may hold several copies of its weights. They share none, so the sum trains each as if alone."""
        surrogate, mi = self.bound(self(*_pair(batch)))
        if self.hparams["log_training"]:
            self.log("train/mi", mi.mean(), prog_bar=True, batch_size=1)
        return {"loss": -surrogate.sum(), "mi": mi}

    def on_validation_epoch_start(self) -> None:
        self._held_out = PooledBound()

    def validation_step(self, batch: Sequence[Any], batch_idx: int) -> None:
        self._held_out.add(self(*_pair(batch)))

    def on_validation_epoch_end(self) -> None:
        self._log_held_out("val/mi")

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        self._log_held_out("test/mi")

    def _log_held_out(self, name: str) -> None:
        value = self._held_out.value(self.device, across_ranks=self.trainer.world_size > 1)
        self.log(name, value, prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        factor = self.hparams["gem_learning_rate_factor"]
        factors = {} if factor is None else {"shared_factor": factor, "per_channel_factor": factor}
        groups = parameter_groups(self, self.hparams["learning_rate"], self.hparams["weight_decay"], **factors)
        # Lightning cannot clip the gradients of a fused optimizer under fp16.
        return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=not self.trainer.gradient_clip_val)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[_OWN_MODULES] = self._own_modules

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if missing := [name for name in checkpoint.get(_OWN_MODULES, ()) if name not in self._own_modules]:
            raise InputError(
                f"This checkpoint holds the weights of your own {' and '.join(missing)}, but not the code. Pass a new "
                f"one, as in MINE.load_from_checkpoint(path, {missing[0]}=...)."
            )


def _pair(batch: Any) -> Sequence[Any]:
    if not isinstance(batch, list | tuple) or len(batch) != 2:
        found = f"{len(batch)} items" if isinstance(batch, list | tuple) else f"a {type(batch).__name__}"
        raise InputError(f"A batch must be the pair (x, y), as from TensorDataset(x, y), not {found}.")
    return batch


def _unwrapped(parts: tuple[Tensor, ...]) -> Values:
    return parts if len(parts) > 1 else parts[0]


def _plain(value: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return tuple(map(_plain, value))
    return value.item() if hasattr(value, "item") else value

"""Mutual information as a term in a model's own loss."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from mine.errors import InputError
from mine.nn.bounds import CLUB, Bound, Objective, Scores, make_bound
from mine.nn.buffers import update_buffers
from mine.nn.clipping import AdaptiveClipFunction
from mine.nn.critics import Critic
from mine.nn.extra_steps import step_only
from mine.nn.fooled import FooledWatch
from mine.nn.inputs import CriticInput, Kind, Values, make_critic
from mine.nn.kernel_critic import dependence, information
from mine.nn.positions import mean_over_positions, score_positions
from mine.nn.reversal import reverse_gradient
from mine.nn.row_mask import checked_mask, only_rows, reordered, shuffled
from mine.nn.standardize import Standardize


class _Rows(NamedTuple):
    """A checked batch. Each side is its values, and perhaps their padding mask."""

    xs: tuple[Tensor, ...]
    ys: tuple[Tensor, ...]
    mask: Tensor | None


class MILoss(nn.Module):
    """A bound on I(x; y), with its critic, for one optimizer and one backward pass.

    The critic always trains at full strength, so give this module's parameters to the optimizer. Whatever made x and
    y ascends or descends the bound, times `weight`. But an encoder outruns a trained critic, so by default it
    minimizes against one that is solved in closed form on each batch, and the trained one only reports.
    The built-in critics read standardised columns.

    Args:
        x_dim, y_dim: a vector's features, a label's classes, or a map's channels.
        bound: mine, dv, nwj, infonce, smile or js, or the upper bound club, which can only be minimized.
        goal: whether the encoders "maximize" or "minimize" the bound.
        x_kind, y_kind: "vector" (B, dim), "label" (B,), or "map" (B, dim, *spatial), pooled by GeM.
            A padded map or sequence is passed as the tuple (values, mask), with False on the padding.
            x may also be "positions": a map whose every position is scored against its row's y.
        weight: β, which scales the encoders' gradient in nats. Also an attribute, which may be set between calls.
        ramp: the weight rises linearly from 0 over this many steps. See `step` in `forward`.
        critic: "separable", "joint", or a module from N rows of x and of y to N scores. "auto" is separable, and
            adds the closed-form critic when minimizing between vectors and labels.
        hidden: the widths of the built-in critics' layers. A separable critic's last is its embedding.
        negatives: mismatched pairs a row. None takes all B - 1.
        bound_options: `alpha` for mine, `clip` for smile, and `synchronize=False` to keep ranks apart.

    Attributes:
        mi: the bound on the last batch, in nats, detached.
    """

    calls: Tensor

    def __init__(
        self,
        x_dim: int | None,
        y_dim: int | None,
        bound: str = "mine",
        goal: Literal["maximize", "minimize"] = "maximize",
        *,
        x_kind: Kind | Literal["positions"] = "vector",
        y_kind: Kind = "vector",
        weight: float = 1.0,
        ramp: float = 0,
        critic: Literal["auto", "separable", "joint"] | nn.Module = "auto",
        hidden: Sequence[int] = (64, 64, 32),
        negatives: int | None = None,
        **bound_options: Any,
    ) -> None:
        super().__init__()
        if goal not in ("maximize", "minimize"):
            raise InputError(f"goal must be 'maximize' or 'minimize', not {goal!r}.")
        if not (0 <= weight < math.inf and 0 <= ramp < math.inf):
            raise InputError(f"weight and ramp must be 0 or more, not {weight} and {ramp}. The goal sets the sign.")
        if bound == "club" and goal != "minimize":
            raise InputError("club is an upper bound, so raising it proves nothing. Pass goal='minimize'.")
        self.goal, self.weight, self.ramp, self.negatives = goal, weight, ramp, negatives
        self._by_position = x_kind == "positions"
        self._x = CriticInput("x", x_dim, "map" if x_kind == "positions" else x_kind)
        self._y = CriticInput("y", y_dim, y_kind)
        scored = CriticInput("x", x_dim, "vector") if self._by_position else self._x
        # Against positions y is read linearly, as in Deep InfoMax. A deep reader leaves it worse for a linear probe.
        chosen, linear_y = ("separable", self._by_position) if critic == "auto" else (critic, False)
        self.critic = make_critic(chosen, scored, self._y, hidden, negatives, linear_y)
        numeric = [side for side in (self._x, self._y) if side.kind != "label" and isinstance(critic, str)]
        self.standardize = nn.ModuleDict({side.name: Standardize(side.size) for side in numeric if side.size})
        self.register_load_state_dict_pre_hook(_keep_stored_inputs_raw)
        self.bound: Bound = CLUB(None, **bound_options) if bound == "club" else make_bound(bound, None, **bound_options)
        self._closed_form = critic == "auto" and goal == "minimize" and "map" not in (self._x.kind, y_kind)
        self._watch = FooledWatch(is_opponent=not self._closed_form)
        self.mi = torch.zeros(())
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, x: Values, y: Values, mask: Tensor | None = None, step: float | Tensor | None = None) -> Tensor:
        """The term to add to the loss. Its value is weight · mi when minimizing, and -weight · mi when maximizing.

        Args:
            mask: boolean (B,), True for the rows that count. The others may hold anything, even NaN.
                With fewer than two rows there is no mismatched pair, and value and gradients are 0.
            step: the place on the ramp, such as the epoch. By default, the calls so far in training mode.
        """
        factor = self._ramped(step) * (self.weight if self.goal == "minimize" else -self.weight)
        rows = self._read(x, y, mask)
        penalty = self._encoders_penalty(rows)
        surrogate, self.mi = self._objective(rows, factor if penalty is None else None)
        if self.training:
            update_buffers(self, calls=self.calls + 1)
            if self.goal == "minimize" and not torch.compiler.is_compiling():
                self._watch.see(self.mi, lambda: dependence(*self._predictor_first(rows), rows.mask))
        descended = -surrogate if penalty is None else factor * penalty - surrogate
        return factor * self.mi + (descended - descended.detach())

    def train_critic(
        self, x: Values, y: Values, optimizer: torch.optim.Optimizer, steps: int = 1, mask: Tensor | None = None
    ) -> None:
        """Extra steps for a critic that lags. Call it before `forward`, with any optimizer that holds the critic.

        No other weight or gradient changes. The steps run without autocast, so they need no gradient scaler.
        """
        weights = [weight for weight in self.critic.parameters() if weight.requires_grad]
        rows = self._read(x, y, mask)
        with torch.enable_grad(), torch.autocast(self.calls.device.type, enabled=False):
            for _ in range(steps):
                surrogate = self._objective(rows, None).surrogate
                step_only(weights, -surrogate, optimizer, self.bound.across_ranks())
        torch.clear_autocast_cache()  # it may hold half-precision copies of the old weights

    @staticmethod
    def adaptive_clip(features: Tensor) -> tuple[Tensor, Tensor]:
        """Two copies of `features`: give the first to the main loss, and the second to this one.

        The norm of the gradient that comes back through the second is capped at the first's.
        """
        return AdaptiveClipFunction.apply(features)

    def _ramped(self, step: float | Tensor | None) -> float | Tensor:
        if not self.ramp:
            return 1.0
        place = self.calls if step is None else torch.zeros_like(self.calls) + step
        return (place / self.ramp).clamp(0, 1)

    def _read(self, x: Values, y: Values, mask: Tensor | None) -> _Rows:
        dtype = next((weight.dtype for weight in self.critic.parameters()), torch.float32)
        xs, ys = self._x.read(x, dtype), self._y.read(y, dtype)
        mask = checked_mask(xs[0], ys[0], mask)
        if self.negatives is not None and self.negatives < len(xs[0]) - 1:
            # A row's rivals are the next few, which in a sorted batch are like it.
            order = shuffled(len(xs[0]), self.calls)
            xs, ys, mask = reordered(xs, order, None), reordered(ys, order, None), None if mask is None else mask[order]
        if mask is not None:
            # The rows that count go first, so that a few cyclic shifts still pair them with each other.
            mask, order = mask.sort(descending=True, stable=True)
            xs, ys = reordered(xs, order, mask), reordered(ys, order, mask)
        self._x.check_classes(xs[0])
        self._y.check_classes(ys[0])
        return _Rows(self._standardized("x", xs, mask), self._standardized("y", ys, mask), mask)

    def _standardized(self, side: str, parts: tuple[Tensor, ...], mask: Tensor | None) -> tuple[Tensor, ...]:
        if side not in self.standardize:
            return parts
        values, *padding = parts
        real = padding[0].bool() if padding else None  # `reordered` has made padding of the rows left out
        if real is None and mask is not None:
            real = mask.reshape(-1, *[1] * (values.dim() - 2)).expand(len(values), *values.shape[2:])
        return self.standardize[side](values, real, self.bound.across_ranks()), *padding

    def _objective(self, rows: _Rows, reversal: float | Tensor | None) -> Objective:
        scores = self._scores(rows, reversal)
        return Objective(*(mean_over_positions(each, scores) for each in self.bound(scores)))

    def _scores(self, rows: _Rows, reversal: float | Tensor | None, critic: Any = None) -> Scores:
        """x and y get the gradient times -`reversal`, or none."""
        critic = self.critic if critic is None else critic
        x, y = _for_critic(rows.xs, reversal), _for_critic(rows.ys, reversal)
        if self._by_position:
            return score_positions(critic, x, y, self.negatives, rows.mask, isinstance(self.critic, Critic))
        scores = critic(x, y, self.negatives)
        return scores if rows.mask is None else only_rows(scores, rows.mask)

    def _encoders_penalty(self, rows: _Rows) -> Tensor | None:
        """What the encoders descend, unless that is the critic's own surrogate."""
        if self._closed_form:
            return information(*self._predictor_first(rows), rows.mask, self.calls)
        if not isinstance(self.bound, CLUB):
            return None
        fixed = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        scores = self._scores(rows, -1, lambda *arguments: torch.func.functional_call(self.critic, fixed, arguments))
        return mean_over_positions(self.bound.upper(scores), scores).clamp(
            min=0
        )  # below 0 there is only fooling to gain

    def _predictor_first(self, rows: _Rows) -> tuple[Tensor, Tensor]:
        """The side that is learned predicts the other."""
        x, y = _as_vectors(rows.xs, self._x.kind), _as_vectors(rows.ys, self._y.kind)
        swap = rows.ys[0].requires_grad and not rows.xs[0].requires_grad
        return (y, x) if swap else (x, y)

    def extra_repr(self) -> str:
        return f"goal={self.goal}, weight={self.weight}, ramp={self.ramp}, negatives={self.negatives}"


def _keep_stored_inputs_raw(loss: MILoss, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A critic that was stored without standardisation has learned to read its inputs as they are."""
    if f"{prefix}calls" in state:
        for side, module in loss.standardize.items():
            for name, value in cast(Standardize, module).identity_state().items():
                state.setdefault(f"{prefix}standardize.{side}.{name}", value)


def _as_vectors(parts: tuple[Tensor, ...], kind: Kind) -> Tensor:
    """Labels stay as they are, a map becomes its mean, and any other shape is flattened."""
    values = parts[0]
    if kind == "map" and values.dim() > 2:
        real = parts[1].bool().unsqueeze(1) if len(parts) > 1 else torch.ones_like(values[:, :1], dtype=torch.bool)
        return values.where(real, 0).flatten(2).sum(2) / real.flatten(2).sum(2).clamp(min=1)
    return values.flatten() if kind == "label" and values.shape[1:].numel() == 1 else values.reshape(len(values), -1)


def _for_critic(parts: tuple[Tensor, ...], reversal: float | Tensor | None) -> Values:
    values = parts[0]
    if reversal is None:
        values = values.detach()
    elif values.requires_grad and (isinstance(reversal, Tensor) or reversal != -1):
        values = reverse_gradient(values, reversal)
    return (values, *parts[1:]) if len(parts) > 1 else values

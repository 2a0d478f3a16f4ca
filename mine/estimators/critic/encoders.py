"""Chooses each side's encoder from its data, and builds one copy of it for each fold."""

import inspect
import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from torch import Tensor, nn

from mine.config.settings import ImportedEncoder
from mine.data.variables import Images, Pairs, Table, Variable
from mine.errors import InputError
from mine.estimators.critic.backbone import BackboneEncoder, backbone_of
from mine.nn.encoders import ImageEncoder, LabelEncoder, SequenceEncoder
from mine.nn.layers import MLP, Linear, PerCopy
from mine.nn.patches import PatchImageEncoder, PatchSequenceEncoder
from mine.storage.critic import Encoder, Kind

if TYPE_CHECKING:
    from mine.estimators.critic.method import Critic, EncoderChoice

Modules = tuple[nn.Module | None, nn.Module | None]  # that the user passed, for the network's x and y
SPATIAL = ("image", "sequence")
_WORDS = {
    "vector": "vector (a dense network)",
    "label": "label (one vector a class)",
    "image": "image (convolutions, then GeM)",
    "sequence": "sequence (1-d convolutions, then GeM)",
}
_FIXES = {
    "vector": "data.{side}_kind=table",
    "label": "data.categorical to name its one column",
    "image": "data.{side}_kind=images",
    "sequence": "data.{side}_kind=sequences",
}


class EncodedVariable(NamedTuple):
    variable: Variable
    kind: Kind  # of its encoder
    custom: nn.Module | ImportedEncoder | None

    @property
    def module(self) -> nn.Module | None:
        return self.custom if isinstance(self.custom, nn.Module) else None


def orient(pairs: Pairs, *choices: "EncoderChoice") -> tuple[EncodedVariable, EncodedVariable, bool]:
    """The critic's x and y, and whether they are the user's y and x: only y can be a label to normalise over."""
    x, y = (
        EncodedVariable(variable, choose_kind(variable, choice, side), None if isinstance(choice, str) else choice)
        for variable, choice, side in zip((pairs.x, pairs.y), choices, "xy", strict=True)
    )
    return (y, x, True) if x.kind == "label" and y.kind != "label" else (x, y, False)


def choose_kind(variable: Variable, choice: "EncoderChoice", side: str) -> Kind:
    natural: Kind = "image" if isinstance(variable, Images) else "sequence"
    if isinstance(variable, Table):
        natural = "label" if variable.is_label else "vector"
    name = "auto" if isinstance(choice, nn.Module) else choice if isinstance(choice, str) else choice.name
    if name == "auto":
        return natural
    if name == natural or (name, natural) == ("vector", "label"):
        return name
    raise InputError(
        f"encoder.{side}.name is {name}, but {side} was read as {natural} data. "
        f"Set encoder.{side}.name=auto, or use {_FIXES[name].format(side=side)}."
    )


def describe_encoder(variable: Variable, choice: "EncoderChoice", side: str) -> str:
    return _WORDS[choose_kind(variable, choice, side)] if isinstance(choice, str) else _name_of(choice)


def _name_of(custom: nn.Module | ImportedEncoder) -> str:
    return custom.target if isinstance(custom, ImportedEncoder) else type(custom).__qualname__


def design_encoder(side: EncodedVariable, shape: tuple[int, ...], other: Kind, options: "Critic") -> Encoder:
    """`shape` is that of one row of its input. Beside a Gaussian critic, a label reaches its encoder as a vector."""
    variable, custom = side.variable, side.custom
    has_patches = side.kind in SPATIAL and custom is None
    # Labels are soon learned by heart. Noise prevents that, and fades as rows come to outnumber values.
    backbone = backbone_of(variable)
    values = backbone.width if backbone else math.prod(shape)
    noise = min(options.noise, math.sqrt(values / len(variable)))
    return Encoder(
        kind="vector" if len(shape) == 1 else side.kind,
        shape=shape,
        classes=len(variable.categories[0]) if isinstance(variable, Table) and not shape else 0,
        target=None if custom is None else _name_of(custom),
        arguments=custom.arguments if isinstance(custom, ImportedEncoder) else {},
        is_instance=side.module is not None,
        hidden=options.hidden,
        widths=options.widths,
        gem_p=options.gem_p,
        gem_per_channel=options.gem_per_channel,
        patches=has_patches,
        gem_cells=options.gem_cells,
        noise=noise if (has_patches or backbone) and other == "label" else 0.0,
        is_normalised=has_patches and other in SPATIAL,
        backbone=backbone,
    )


def build_encoder(encoder: Encoder, module: nn.Module | None, out_features: int, copies: int) -> nn.Module:
    """(copies, B, *shape) -> (copies, B, out_features)."""
    if encoder.target:
        make = _constructor(encoder, out_features) if module is None else lambda: deepcopy(module).cpu()
        return _CustomEncoder(encoder, make, out_features, copies)
    if encoder.kind == "vector":
        dense = _dense(encoder.shape[0], encoder.hidden, out_features, copies)
        return BackboneEncoder(encoder, dense, copies) if encoder.backbone else dense
    if encoder.kind == "label":
        return PerCopy(LabelEncoder(encoder.classes, out_features) for _ in range(copies))
    return PerCopy(_convolutional(encoder, out_features) for _ in range(copies))


def _convolutional(encoder: Encoder, out_features: int) -> nn.Module:
    shape, options = encoder.shape, (out_features, encoder.widths, encoder.gem_p, encoder.gem_per_channel)
    if encoder.patches and encoder.kind == "image":
        return PatchImageEncoder(shape, *options, encoder.gem_cells, encoder.noise, encoder.is_normalised)
    if encoder.patches:
        return _Unpadded(PatchSequenceEncoder(shape, *options, encoder.noise, encoder.is_normalised))
    if encoder.kind == "image":  # these two are for stored critics
        return ImageEncoder(shape[0], *options)
    return _Unpadded(SequenceEncoder(shape[0], *options))


def _dense(in_features: int, hidden: tuple[int, ...], out_features: int, copies: int) -> MLP:
    """Starts non-linear inside, where curvature is what there is to learn, and quiet at its output."""
    network = MLP(in_features, hidden, out_features, copies)
    *inner, last = (layer for layer in network if isinstance(layer, Linear))
    with torch.no_grad():
        for layer in inner:
            layer.weight.mul_(1.7)
        last.weight.mul_(0.3)
        assert last.bias is not None
        last.bias.zero_()
    return network


class _Unpadded(nn.Module):
    """Turns NaN padding into zeros, and into a mask for an encoder that takes one."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.takes_mask = "mask" in inspect.signature(encoder.forward).parameters

    def forward(self, steps: Tensor) -> Tensor:
        mask = {"mask": ~steps[:, 0].isnan()} if self.takes_mask else {}
        return self.encoder(steps.nan_to_num(), **mask)


class _CustomEncoder(nn.Module):
    """The user's module, then a linear layer to the width that the critic needs."""

    def __init__(self, encoder: Encoder, make: Callable[[], nn.Module], out_features: int, copies: int) -> None:
        super().__init__()
        members = [_Unpadded(make()) if encoder.kind == "sequence" else make() for _ in range(copies)]
        (width,) = {_output_width(member, encoder) for member in members}  # lazy layers take shape here
        self.custom = PerCopy(members)
        self.output = Linear(width, out_features, copies)

    def forward(self, values: Tensor) -> Tensor:
        return self.output(self.custom(values))


def _constructor(encoder: Encoder, out_features: int) -> Callable[[], nn.Module]:
    """Sizes that only the data can tell are passed to a constructor that asks for them."""
    target = encoder.target
    try:
        accepted = inspect.signature(get_object(str(target))).parameters
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"The encoder {target} cannot be imported. Check its name, and PYTHONPATH.\n{error}") from None
    size = {"vector": "in_features", "label": "classes"}.get(encoder.kind, "channels")
    offered: dict[str, Any] = {
        size: encoder.shape[0] if encoder.shape else encoder.classes,
        "out_features": out_features,
    }
    # The config cannot tell these two from keys that were left out, if they are null.
    required = {key for key, parameter in accepted.items() if parameter.default is parameter.empty}
    offered |= dict.fromkeys(required & {"backbone", "finetune"})
    arguments = {key: value for key, value in offered.items() if key in accepted} | encoder.arguments
    return partial(_instantiate, {"_target_": target, "_convert_": "all", **arguments})


def _instantiate(config: dict[str, Any]) -> nn.Module:
    try:
        module = instantiate(config)
    except InstantiationException as error:
        raise InputError(f"{error}\nPass its arguments as, for example, +encoder.x.width=32.") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"The encoder {config['_target_']} gave a {type(module).__name__}, not a torch.nn.Module.")
    return module


def _output_width(module: nn.Module, encoder: Encoder) -> int:
    batch = torch.zeros(2, *encoder.shape, dtype=torch.float32 if encoder.shape else torch.long)
    contract = f"The encoder {encoder.target} must turn shape {tuple(batch.shape)} into (2, features)"
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad():
            output = module.eval()(batch)
    except Exception as error:
        raise InputError(f"{contract}, but raised {type(error).__name__}: {error}") from error
    _restore_modes(module, modes)
    if not isinstance(output, Tensor) or output.dim() != 2 or len(output) != 2:
        raise InputError(f"{contract}, but gave {getattr(output, 'shape', type(output).__name__)}.")
    return output.shape[1]


def _restore_modes(module: nn.Module, modes: dict[nn.Module, bool]) -> None:
    """Each part gets the mode that its maker gave it. A frozen one gets eval mode, or its statistics would drift."""
    module.train()  # the user's own `train` may do more than set the flags, and may keep a part in eval mode
    for part, was_training in modes.items():
        weights = list(part.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            part.eval()
        part.training &= was_training

"""critic.safetensors: named tensors, and this header as JSON under the metadata key `mine`."""

from typing import Any, Literal

from mine.storage.versions import Format, Plain, Stored

FILE_NAME = "critic.safetensors"
Kind = Literal["vector", "label", "image", "sequence"]


class Backbone(Stored):
    """A pretrained model, and how rows were fed to it. Its own weights are stored only if it was fine-tuned."""

    name: str  # on the Hugging Face Hub, or an absolute path
    revision: str  # a commit, or the digest of a folder's files
    reads: Literal["texts", "images"]
    max_tokens: int
    pixel_range: tuple[float, float] | None  # the values that stand for black and for white
    learning_rate: float | None  # None: frozen
    width: int = 0  # of a token. This and the rest are known once it has run
    image_shape: tuple[int, ...] = ()  # after its preprocessing
    spare: tuple[str, ...] = ()  # the weights that its tokens do not depend on, which are not fine-tuned


class Encoder(Stored):
    kind: Kind
    shape: tuple[int, ...]  # of one row of its input
    classes: int  # of a label, else 0
    target: str | None  # the user's own class, with its `arguments`
    arguments: Plain
    hidden: tuple[int, ...]  # the dense layers
    widths: tuple[int, ...]  # the convolutions
    gem_p: float
    gem_per_channel: bool
    patches: bool = False  # which encoder images and sequences get. The fields below are for that of patches
    gem_cells: int = 1
    noise: float = 0.0
    is_normalised: bool = False
    is_instance: bool = False  # whether the user passed a module, whose class `target` only names
    backbone: Backbone | None = None  # what it needs of a row follows the values that `shape` counts


class Architecture(Stored):
    """All that it takes to build the networks of some folds, for training and again on loading."""

    x: Encoder
    y: Encoder
    name: Literal["residual", "separable", "joint"]
    features: int
    hidden: tuple[int, ...] = ()  # of a joint critic
    correction: tuple[int, ...] = ()  # the layers of a residual critic's correction
    copies: int
    start_width: int
    classes: int  # above 0, the critic takes y's codes and is normalised over them
    is_corrected: bool = False


class Part(Stored):
    """The folds that one device trained. Their weights are the tensors whose names begin with `prefix`."""

    prefix: str
    architecture: Architecture
    maps: Any  # for the network's x and y, one a copy, packed by estimators/critic/packing.py
    choices: Any  # likewise: for each fold, how its scores are combined with any baseline's


class Header(Stored):
    schemas: tuple[Plain, Plain]  # of the user's x and y
    swapped: bool  # whether the network's x is the user's y
    parts: tuple[Part, ...]


def _from_version_1(header: Plain) -> Plain:
    """It had one part, and held the encoder and critic groups of the config as they were."""
    old, shared = header["blueprint"], header["blueprint"]["encoder"]

    def encoder(side: Plain) -> Plain:
        arguments = {key: value for key, value in side["choice"].items() if key not in ("name", "_target_")}
        return {
            **{key: side[key] for key in ("kind", "shape", "classes")},
            **{key: shared[key] for key in ("hidden", "widths")},
            "target": side["choice"]["_target_"],
            "arguments": arguments,
            "gem_p": shared["gem"]["p"],
            "gem_per_channel": shared["gem"]["per_channel"],
        }

    sizes = {key: value for key, value in old.items() if key not in ("encoder", "critic")}
    architecture = sizes | old["critic"] | {"x": encoder(old["x"]), "y": encoder(old["y"])}
    links = [dict(zip(("low", "high", "values"), link, strict=True)) for link in header["links"]]
    choices = [
        {"kind": "choice", "fields": {"name": "network", "network": {"kind": "calibration", "fields": link}}}
        for link in links
    ]
    part = {"prefix": "network.", "architecture": architecture, "maps": header["maps"], "choices": choices}
    return {"schemas": header["schemas"], "swapped": header["swapped"], "parts": [part]}


def _from_version_2(header: Plain) -> Plain:
    """Its maps and choices are of kinds that released.py still reads."""
    return header


FORMAT = Format([_from_version_1, _from_version_2])

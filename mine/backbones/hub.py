"""Finds and loads a model and its preprocessing: one fixed revision, safetensors only, and none of its own code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from mine.errors import InputError
from mine.storage.critic import Backbone

_MODEL_FILES = (".safetensors", ".json", ".txt", ".model")  # weights, configs and vocabularies
_INDEX = "model.safetensors.index.json"


def resolve(wanted: str) -> tuple[str, str]:
    """The name and the revision that NAME, NAME@REVISION or a folder stands for now."""
    folder = Path(wanted).expanduser()
    if folder.is_dir():
        return str(folder.resolve()), _digest(folder)
    if folder.is_absolute() or wanted.startswith("."):
        raise InputError(
            f"There is no folder {wanted}. A backbone is a folder from save_pretrained, or a model's name."
        )
    name, _, revision = wanted.partition("@")
    with _loading(wanted) as transformers:
        return name, Path(transformers.utils.cached_file(name, "config.json", revision=revision or None)).parent.name


def check_unchanged(backbone: Backbone) -> None:
    """A commit cannot change, but a folder can."""
    folder = Path(backbone.name)
    if folder.is_absolute() and not (folder.is_dir() and _digest(folder) == backbone.revision):
        raise InputError(
            f"This critic was trained on the backbone in {folder}, which has changed or is gone. Put that model back."
        )


def load_model(backbone: Backbone) -> tuple[Any, list[torch.nn.Parameter]]:
    """In fp32 and eval mode; and those of its weights that the files lack, which are random."""
    with _loading(backbone.name) as transformers, torch.random.fork_rng(devices=[]), torch.device("cpu"):
        config = transformers.AutoConfig.from_pretrained(backbone.name, **_pinned(backbone))
        _check_plain_safetensors(transformers, backbone, config)
        model, report = transformers.AutoModel.from_pretrained(
            backbone.name,
            **_pinned(backbone),
            config=config,
            use_safetensors=True,
            attn_implementation=None,  # the library's own: a config may name a kernel on the Hub, which is code too
            use_kernels=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    return model.eval(), [weight for name, weight in model.named_parameters() if name in report["missing_keys"]]


def load_tokenizer(backbone: Backbone) -> Any:
    with _loading(backbone.name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(backbone.name, **_pinned(backbone))
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # it is made up, and would read every word as unknown
        raise InputError(f"The backbone {backbone.name} has no vocabulary. Save its tokenizer beside the model.")
    return tokenizer


def load_image_processor(backbone: Backbone) -> Any:
    """PIL's, so that the number does not depend on whether torchvision is installed."""
    with _loading(backbone.name) as transformers:
        return transformers.AutoImageProcessor.from_pretrained(backbone.name, **_pinned(backbone), backend="pil")


def _pinned(backbone: Backbone) -> dict[str, Any]:
    return {"revision": None if Path(backbone.name).is_absolute() else backbone.revision, "trust_remote_code": False}


def _check_plain_safetensors(transformers: Any, backbone: Backbone, config: Any) -> None:
    """`use_safetensors` does not cover the files that a config or an index of shards names."""
    if getattr(config, "quantization_config", None):
        raise ValueError("it is quantised, which needs kernels from elsewhere")
    named = getattr(config, "transformers_weights", None) or _INDEX
    files = [named]
    if named.endswith(".index.json"):
        options = {"revision": _pinned(backbone)["revision"], "_raise_exceptions_for_missing_entries": False}
        index = transformers.utils.cached_file(backbone.name, named, **options)
        files = json.loads(Path(index).read_bytes())["weight_map"].values() if index else []
    if others := [file for file in files if not file.endswith(".safetensors")]:
        raise ValueError(f"its weights are in {others[0]}")


def _digest(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES and path.is_file()):
        with path.open("rb") as file:
            whole.update(ascii(path.name).encode() + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{whole.hexdigest()}"


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    """Gives transformers, kept quiet: its report of a model's unused heads would only alarm."""
    try:
        import transformers
    except ImportError:
        raise InputError("A backbone needs transformers. Install it: pip install 'mine-mi[transformers]'") from None
    logging = transformers.utils.logging
    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        stack.callback(logging.set_tqdm_hook, logging.set_tqdm_hook(_without_bar))
        try:
            yield transformers
        except Exception as error:  # its errors share no class
            cause = " ".join(str(error).split())[:400].rstrip(".")
            raise InputError(
                f"Cannot load the backbone {name}: {cause}.\nName a Hugging Face model, or a folder from "
                "save_pretrained that has its tokenizer or image processor. Only safetensors are loaded, and a "
                "model's own code is never run: for any other, write a `_target_` encoder."
            ) from error


def _without_bar(make: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return make(*arguments, **options | {"disable": True})

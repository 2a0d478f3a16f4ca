"""What is refused, and which revision is used."""

import json
import shutil
import sys

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch

import mine
from tests.backbones.models import QUICK, images, save, texts, transformers
from tests.helpers import brief, codes, normal

TEXTS, LABELS = texts(60)


def estimate(x, backbone, *overrides):
    return mine.estimate(x, LABELS, overrides=[*QUICK, f"encoder.x.backbone={backbone}", *overrides])


@pytest.fixture
def folder(model, tmp_path):
    return shutil.copytree(model("bert"), tmp_path / "model")


def configure(folder, **keys):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize("named_by", [None, "config", "index"])
def test_pickled_weights_are_refused(folder, named_by):
    weights, name = safetensors.torch.load_file(folder / "model.safetensors"), "pytorch_model.bin"
    if named_by == "config":
        configure(folder, transformers_weights=(name := "adapter_model.bin"))
    if named_by == "index":
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, name)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    torch.save(weights, folder / name)
    (folder / "model.safetensors").unlink()
    with pytest.raises(mine.InputError, match="Only safetensors"):
        estimate(TEXTS, folder)


def test_a_models_own_code_is_never_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    configure(folder, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    configure(folder, attn_implementation="flash_attention_2")
    assert estimate(TEXTS, folder).rows == 60  # by the library's own class and attention
    configure(folder, model_type="own")
    with pytest.raises(mine.InputError, match="own code is never run"):
        estimate(TEXTS, folder)
    assert not (folder / "ran").exists()


def test_no_kernel_is_asked_of_the_hub(folder, monkeypatch):
    asked = []
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, wanted, *__: asked.append(wanted))
    estimate(TEXTS, folder)
    assert asked == [False]


def test_weights_that_would_be_random_are_refused_unless_they_are_spare(folder):
    file = folder / "model.safetensors"
    weights = {name: own.clone() for name, own in safetensors.torch.load_file(file).items() if "pooler" not in name}
    safetensors.torch.save_file(weights, file)
    assert estimate(TEXTS, folder).rows == 60
    del weights["embeddings.word_embeddings.weight"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(mine.InputError, match=r"word_embeddings.* random"):
        estimate(TEXTS, folder)


def test_a_folder_without_its_tokenizer_is_refused(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(mine.InputError, match="Save its tokenizer"):
        estimate(TEXTS, folder)


@pytest.mark.parametrize(
    ("x", "kind", "words"),
    [
        (TEXTS, "vit", "does not read texts"),
        (images(60)[0], "bert", "does not read images"),
        (normal(60, 2, 8, 8), "vit", "2 channels"),
        (normal(60, 64), "vit", "data.x_kind=images"),
        ([str(value) for value in normal(60)], "bert", "is neither"),
        ({"a": TEXTS, "b": TEXTS}, "bert", "one column of text alone"),
    ],
)
def test_data_that_the_backbone_cannot_read_is_refused(model, x, kind, words):
    with pytest.raises(mine.InputError, match=words):
        estimate(x, model(kind))


@pytest.mark.parametrize(
    ("backbone", "more", "words"),
    [
        ("./nowhere", [], "no folder"),
        ("3", [], "name or folder"),
        ("null", ["encoder.x.finetune=true"], "needs a back"),
    ],
)
def test_a_wrong_key_is_refused(backbone, more, words):
    with pytest.raises(mine.InputError, match=words):
        estimate(TEXTS, backbone, *more)


def test_without_transformers_the_extra_is_named(model, monkeypatch):
    folder = model("bert")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(mine.InputError, match=r"mine-mi\[transformers\]"):
        estimate(TEXTS, folder)


def test_free_text_without_a_backbone_is_told_the_key():
    sentences = np.array([f"this is text number {at}" for at in range(60)])
    with pytest.raises(mine.InputError, match=r"encoder\.y\.backbone="):
        brief(LABELS, sentences)
    (notice,) = (own for own in brief(sentences[np.arange(60) % 40], LABELS).warnings if own.code == "free_text")
    assert "encoder.x.backbone=" in notice.message
    assert "free_text" not in codes(brief(sentences[np.arange(60) % 3], LABELS))  # answers on a form


def test_a_critic_keeps_the_commit_that_it_was_trained_on(tmp_path, monkeypatch):
    """The Hub's cache on disk stands in for the Hub."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, first, second = tmp_path / "models--lab--tiny", "a" * 40, "b" * 40
    for seed, commit in enumerate([first, second]):
        save(repository / "snapshots" / commit, "bert", seed)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(first)
    before = estimate(TEXTS, "lab/tiny")
    before.critic.save(tmp_path / "critic")
    (repository / "refs" / "main").write_text(second)
    critic = mine.load_critic(tmp_path / "critic")
    assert critic.backbones == {"x": ("lab/tiny", first)}
    pinned, moved = estimate(TEXTS, f"lab/tiny@{first}"), estimate(TEXTS, "lab/tiny")
    assert pinned.mi == before.mi != moved.mi
    by_folder = estimate(TEXTS, repository / "snapshots" / first).critic
    assert critic.score(TEXTS, LABELS) == pytest.approx(by_folder.score(TEXTS, LABELS))
    with pytest.raises(mine.InputError, match="Cannot load the backbone lab/other"):
        estimate(TEXTS, "lab/other")


def test_a_folder_that_has_changed_is_refused_by_its_critic_and_its_job(folder, tmp_path):
    job = [f"output_dir={tmp_path / 'out'}", "tracking.enabled=false"]
    estimate(TEXTS, folder, *job)
    save(folder, "bert", seed=1)
    with pytest.raises(mine.InputError, match="has changed or is gone"):
        mine.load_critic(tmp_path / "out").score(TEXTS, LABELS)
    with pytest.raises(mine.InputError, match="input has changed"):
        estimate(TEXTS, folder, *job)

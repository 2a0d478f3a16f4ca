"""`mine.probe`: the answers against the truth, and the recording against the model's own outputs."""

import copy
import math
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import mine
from mine.data import spool
from mine.questions.probing.batches import read_batch
from mine.questions.probing.record import find_layers, record
from tests.helpers import BRIEF, as_unfinished_with_unused_key


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def recorded(model, batches, *layers, label=None, mask=None, inputs=False):
    read = (read_batch(batch, model, label, mask) for batch in batches)
    return record(model, find_layers(model, layers), read, inputs, "auto")


def same(array, tensor):
    assert_close(torch.tensor(array), tensor, equal_nan=True)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rnn = nn.Embedding(9, 4), nn.GRU(4, 3)

    def forward(self, ids, attention_mask):
        return self.rnn(self.embedding(ids).transpose(0, 1))


def test_layers_come_in_depth_order_with_their_true_information():
    x = torch.randn(600, 2)
    labels = 2 * (x[:, 0] > 0) + (x[:, 1] > 0)
    model = nn.Sequential(Apply(torch.sign), Apply(lambda x: x[:, :1]), Apply(torch.randn_like))
    answers = mine.probe(model, TensorDataset(x, labels), ["2", "0", "1"], overrides=["training.max_steps=50"])
    assert answers.table["layer"].tolist() == answers.table["question"].tolist() == ["0", "1", "2"]
    assert answers.table["mi"].tolist() == pytest.approx([math.log(4), math.log(2), 0], abs=0.06)
    assert answers.results["1"].mi == answers.table["mi"][1]
    assert answers.notes == [] and len(answers.plot().axes) == 1


@pytest.mark.slow
def test_a_rise_is_explained_and_maps_and_tokens_are_estimated():
    class Skip(nn.Module):
        def __init__(self):
            super().__init__()
            self.noise, self.tokens = Apply(torch.randn_like), Apply(lambda x: x.flatten(2).mT)

        def forward(self, x):
            return self.noise(x), self.tokens(x)

    labels = torch.arange(200) % 2
    batch = torch.randn(200, 2, 4, 4) + 3 * labels.view(-1, 1, 1, 1), labels
    answers = mine.probe(Skip(), [batch], ["tokens", "noise"], overrides=["training.max_steps=30"])
    assert answers.table["error"].tolist() == ["", ""]
    assert "rises from 'noise' to 'tokens'. True MI cannot rise" in str(answers)


def test_the_how_tos_run():
    manual = (Path(__file__).parents[2] / "docs/probing.md").read_text(encoding="utf-8")
    x, results = torch.randn(200, 8), []
    quick = SimpleNamespace(
        probe=partial(mine.probe, overrides=BRIEF),
        InformationPlane=partial(mine.InformationPlane, overrides=BRIEF),
        estimate=lambda *data: results.append(mine.estimate(*data, overrides=BRIEF)),
    )
    table = {"embedding": x.tolist(), "label": (x[:, 0] > 0).tolist()}
    names = {"nn": nn, "mine": quick, "loader": DataLoader(TensorDataset(x, x[:, 0] > 0), 64), "table": table}
    names["checkpoints"] = {3: None}
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code, names)
    answers = names["answers"]
    assert answers.table["input_mi"][0] == answers.input_results["1"].mi > answers.table["input_mi"][1] > 0
    assert names["plane"].table["input_mi"].tolist() == answers.table["input_mi"].tolist()
    headers = [line.split()[:2] for line in str(answers).splitlines() if "95% interval" in line]
    assert headers == [["layer", "nats"]] * 2
    assert answers.plot().axes[1].get_title() == "Information plane"
    assert results[0].mi == pytest.approx(results[1].mi, abs=0.02) and results[0].mi > 0.3


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_runs_once_in_eval_mode_and_is_left_as_it_was(fails):
    model = nn.Sequential(nn.Conv2d(1, 5, 1), nn.ReLU(inplace=True), nn.BatchNorm2d(5), nn.Dropout().eval())
    x, calls = torch.randn(12, 1, 4, 4), []
    model(x).sum().backward()
    before, gradient = copy.deepcopy(model), model[0].weight.grad.clone()
    model[0].register_forward_hook(lambda *_: calls.append(None))
    batches = [(part, torch.zeros(len(part))) for part in x.split(5)]
    if fails:
        with pytest.raises(RuntimeError):
            recorded(model, [*batches, (x[:, :0], x)], "0")
    else:
        found = recorded(model, iter(batches), "2", "0")
        same(found.layers["0"], before[0](x))
        same(found.layers["2"], before.eval()[:3](x))
    assert len(calls) == 3
    assert [part.training for part in model.modules()] == [True, True, True, True, False]
    assert [len(part._forward_hooks) for part in model] == [1, 0, 0, 0]
    assert_close((model.state_dict(), model[0].weight.grad), (before.state_dict(), gradient), rtol=0, atol=0)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("as_dict", [False, True])
def test_padding_on_either_side_is_left_out_and_lengths_may_differ(as_dict, on_disk, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 16 if on_disk else 2**20)
    model, ids = Text(), [torch.tensor([[1, 2], [3, 0]]), torch.tensor([[0, 4, 5], [6, 7, 8]])]
    batches = [
        {"ids": x, "attention_mask": x.sign(), "text": ["a", "b"], "y": ["u", "v"]}
        if as_dict
        else ((x, x > 0), [*"uv"])
        for x in ids
    ]
    found = recorded(model, batches, "rnn", "embedding", inputs=True, **{"label": "y"} if as_dict else {"mask": 1})
    real = torch.tensor([[1, 2, 0], [3, 0, 0], [4, 5, 0], [6, 7, 8]])
    same(found.layers["embedding"], model.embedding(real).masked_fill(real[..., None] == 0, math.nan).mT)
    same(found.layers["rnn"][0, :, :2], model(ids[0], None)[0][:, 0].T)  # as many steps as rows
    same(found.inputs, real.float().masked_fill(real == 0, math.nan)[:, None])
    assert found.labels.tolist() == list("uvuv")
    assert isinstance(found.layers["rnn"], np.memmap) == on_disk


def test_large_outputs_stay_on_disk(monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 100)
    x = torch.randn(30, 3)
    found = recorded(nn.Sequential(nn.Identity()), [{"x": part, "label": part} for part in x.split(7)], "0")
    assert isinstance(found.layers["0"], np.memmap)
    same(found.layers["0"], x)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((), (1,)), ((9, 1, 1), (9,)), ((9, 4, 4), (9, 4, 4)), ((5, 5, 9), (9, 5, 5)), ((3, 2, 4, 4), (3, 8, 4))],
)
def test_layouts(shape, expected):
    found = recorded(nn.Sequential(nn.Identity()), [(torch.randn(6, *shape), torch.zeros(6))], "0")
    assert found.layers["0"].shape == (6, *expected)


SHARED = nn.ReLU()
BATCH = torch.ones(4, 2), torch.zeros(4)


@pytest.mark.parametrize(
    ("model", "batches", "layers", "words"),
    [
        (Text(), [], ["embeding"], "Did you mean 'embedding'. The model has 'embedding', 'rnn'"),
        (Text(), [], [1], "as text"),
        (Text(), [], ["rnn.*"], "There is no layer 'rnn.*'"),
        (nn.Sequential(SHARED), [(BATCH[0], torch.full((4, 2), -100))], ["0"], "an output for each token"),
        (nn.Sequential(SHARED), [(BATCH[0], torch.full((4, 2), -100.0))], ["0"], "must be integers"),
        (Text(), [], ["rnn"], "empty"),
        (Text(), [{"ids": BATCH[0], "y": BATCH[1]}], ["rnn"], "label=. The batch has 'ids', 'y'"),
        (Text(), BATCH, ["rnn"], r"\[\(x, label\)\]"),
        (nn.Sequential(SHARED, SHARED), [BATCH], ["1"], "more than once"),
        (nn.Sequential(Apply(nn.ReLU()), nn.Flatten(0)), [BATCH], ["1"], "one row for each label"),
        (nn.Sequential(Apply(len)), [BATCH], ["0"], "no tensor"),
        (nn.TransformerEncoderLayer(2, 1), [BATCH], ["self_attn.out_proj"], "did not call"),
        (nn.Sequential(SHARED), [BATCH, (torch.ones(4, 3), BATCH[1])], ["0"], r"\(2,\) in one batch and \(3,\)"),
    ],
)
def test_bad_input_names_the_cause(model, batches, layers, words):
    with pytest.raises(mine.InputError, match=words):
        mine.probe(model, batches, layers)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["layers.*"], ["layers.0", "layers.1"]),
        (["*"], ["layers.0", "layers.1", "norm"]),
        (["*.linear[2]", "layers.1.linear2", "norm"], ["layers.0.linear2", "layers.1.linear2", "norm"]),
    ],
)
def test_a_pattern_takes_its_outermost_matches(patterns, expected):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, batch_first=True), 2, nn.LayerNorm(4))
    assert list(find_layers(model, patterns)) == expected


def test_token_labels_give_one_row_a_token_and_a_group_a_sentence():
    model, ids = Text(), [torch.tensor([[1, 2], [3, 4]]), torch.tensor([[0, 4, 5], [6, 7, 8]])]
    tags = [torch.tensor([[0, 1], [1, 1]]), torch.tensor([[1, 0, 2], [0, -100, 1]])]  # the first has no padding
    batches = [{"ids": x, "attention_mask": x > 0, "labels": y} for x, y in zip(ids, tags, strict=True)]
    found = recorded(model, batches, "embedding", "rnn", inputs=True)
    same(found.layers["embedding"], model.embedding(torch.tensor([1, 2, 3, 4, 4, 5, 6, 8])))
    same(found.layers["rnn"][:4], model(ids[0], None)[0].transpose(0, 1).flatten(0, 1))
    assert ("".join(found.labels), "".join(found.inputs[:, 0])) == ("01110201", "12344568")
    assert found.sentences.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_tokens_survive_a_transformers_nested_tensors():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, batch_first=True), 1)

        def forward(self, x, mask):
            return self.encoder(x, src_key_padding_mask=~mask)

    model, x, mask = Tagger().eval(), torch.randn(2, 5, 4), torch.arange(5) < torch.tensor([[2], [3]])
    found = recorded(model, [((x, mask), torch.where(mask, 1, -100))], "encoder.layers.0", mask=1)
    same(found.layers["encoder.layers.0"], model(x, mask)[mask])


def test_a_tag_that_the_token_decides_has_its_entropy():
    ids, lengths = torch.randint(8, (300, 12)), torch.randint(3, 13, (300, 1))
    tags = (ids < 2).long().where(torch.arange(12) < lengths, -100)
    answers = mine.probe(nn.Sequential(nn.Embedding(8, 16)), [(ids, tags)], ["0"], about_input=True, overrides=BRIEF)
    (row,) = answers.table.itertuples()
    assert (row.rows, row.warnings) == (lengths.sum(), "")
    assert (row.mi, row.input_mi) == pytest.approx((math.log(4) - 0.75 * math.log(3), math.log(8)), abs=0.03)


def test_several_labels_of_a_row_are_no_tokens():
    found = recorded(nn.Sequential(nn.Identity()), [(torch.randn(6, 3), torch.ones(6, 3, dtype=torch.long))], "0")
    assert found.sentences is None and found.labels.shape == (6, 3)


def test_a_transformers_model():
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=2, num_attention_heads=2)
    labels, ids = torch.arange(300) % 2, torch.randint(3, 9, (300, 8))
    ids[:, 1] = 1 + labels
    batch = {"input_ids": ids, "attention_mask": torch.arange(8) < torch.randint(2, 9, (300, 1)), "labels": labels}
    layers = ["bert.embeddings", "bert.encoder.layer.1", "bert"]
    table = mine.probe(transformers.BertForSequenceClassification(config), [batch], layers[::-1]).table
    assert table["layer"].tolist() == layers
    assert table["mi"].between(0.5, 0.72).all()


def test_a_folder_of_the_full_method_keeps_its_answers(tmp_path):
    x = torch.randn(200, 2)
    overrides = ["tracking.enabled=false"]
    ask = partial(mine.probe, nn.Sequential(nn.Tanh()), [(x, x[:, 0] > 0)], ["0"], overrides=overrides)
    first = ask(output_dir=tmp_path, estimator="auto")
    assert ask(output_dir=tmp_path).table["best_estimate"].tolist() == [first.results["0"].best_estimate]


def test_a_folder_goes_on_with_a_key_that_an_earlier_release_accepted(tmp_path):
    model, batches = nn.Sequential(nn.Linear(1, 1)), [(torch.randn(300, 1), torch.randn(300))]
    overrides = ["estimator=density", *BRIEF, "tracking.enabled=false"]
    first = mine.probe(model, batches, "0", overrides=overrides, output_dir=tmp_path)
    as_unfinished_with_unused_key(tmp_path)
    again = mine.probe(model, batches, "0", overrides=[*overrides, "critic.features=7"], output_dir=tmp_path)
    assert again.table["mi"][0] == first.table["mi"][0]

"""`watch_gradients` gives a plain loop what the callback gives a Trainer."""

import copy
import io
import json
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import mine
from mine import GradientHealth, GradientHealthError, InputError
from tests.health import test_no_false_alarms, test_symptoms, test_wiring
from tests.health.helpers import Double, Net, assert_healthy, assert_same_weights, batches, codes, fit, fused, watch


def fp16(**options):
    return {"scaler": torch.amp.GradScaler("cpu", **options)}


@pytest.mark.parametrize("name", test_wiring.CASES)
def test_a_fault_gets_the_callbacks_code_and_message(name):
    _, _, faulty, twin = test_wiring.CASES[name]
    with pytest.raises(GradientHealthError) as caught:
        watch(faulty())
    assert caught.value.args == test_wiring.stopped_by(faulty()).args
    assert_healthy(watch(twin()))


@pytest.mark.parametrize("name", test_symptoms.CASES)
def test_a_symptom_gets_the_callbacks_summary(name):
    faulty = test_symptoms.CASES[name][2]
    assert json.loads(json.dumps(watch(faulty()))) == fit(faulty())


@pytest.mark.parametrize(
    "name", ["re-entrant checkpointing", "gradient penalty", "grid of a differential equation", "lazy layers"]
)
def test_unusual_models_raise_no_alarm(name):
    assert_healthy(watch((test_no_false_alarms.MODELS | test_no_false_alarms.MODELS_IN_FP32)[name]()))


@pytest.mark.parametrize("name", test_wiring.ONE_OF_EACH_CODE)
def test_a_scaler_and_accumulation_hide_no_fault_in_a_short_loop(name):
    with pytest.raises(GradientHealthError) as caught:
        watch(test_wiring.CASES[name][2](), batches(24), accumulate=2, **fp16(init_scale=64))
    assert caught.value.code == test_wiring.CASES[name][0]


@pytest.mark.parametrize("optimizer", [None, fused])
def test_under_a_scaler_and_accumulation_it_counts_skips_and_changes_no_number(optimizer):
    watched, plain, scaler = Net(optimizer=optimizer), Net(optimizer=optimizer), fp16(init_scale=2.0**22)
    summary = watch(watched, batches(60), accumulate=3, **scaler)
    watch(plain, batches(60), accumulate=3, watched=False, **fp16(init_scale=2.0**22))
    assert_healthy(summary, steps=20)
    assert 2.0 ** (22 - summary["skipped_steps"]) == summary["loss_scale"] == scaler["scaler"].get_scale() < 2**22
    assert_same_weights(watched, plain)


@pytest.mark.parametrize("optimizer", [None, fused])
def test_the_logged_norm_is_unscaled(optimizer):
    reference, rows = Net(), []
    reference.loss(batches(1)[0]).backward()
    watch(Net(optimizer=optimizer), batches(1), log=lambda *row: rows.append(row), **fp16(init_scale=1024))
    ((metrics, step),) = rows
    expected = nn.utils.get_total_norm([weight.grad for weight in reference.parameters()]).item()
    assert (step, metrics["grad_norm/total"]) == (0, pytest.approx(expected, rel=0.02))


def test_a_bad_step_is_as_if_left_out_and_its_batch_is_saved(tmp_path):
    model, reference = Net(), Net()
    summary = watch(model, batches(8, bad=[4]), accumulate=2, dump_dir=tmp_path)
    watch(reference, batches(8)[:4] + batches(8)[6:], accumulate=2)
    assert_same_weights(model, reference)
    assert (summary["skipped_steps"], codes(summary)) == (1, ["non_finite"])
    assert "the batch already held NaN" in summary["warnings"][0]["message"]
    assert torch.load(tmp_path / "bad_batch_step2.pt", weights_only=True)["batch"]["args"][0][0].isnan().any()


@pytest.mark.parametrize("scaled", [False, True])
def test_lasting_nan_stops_the_loop_and_is_traced(scaled):
    model = Net(lambda net, h: h + (h - h).sqrt())
    with pytest.raises(GradientHealthError, match="the backward of `sqrt` in `Net`") as caught:
        watch(model, **fp16() if scaled else {})
    assert caught.value.code == ("skipped_steps" if scaled else "non_finite")
    assert_same_weights(model, Net())


def test_nan_from_outside_the_model_is_said_to_be():
    parts = nn.ModuleList([nn.Linear(4, 2), nn.Linear(2, 1)])
    optimizer = torch.optim.SGD(parts.parameters())
    with pytest.warns(UserWarning, match="look at the loss"), mine.watch_gradients(parts, optimizer):
        for index, (x, _) in enumerate(batches(3)):
            optimizer.zero_grad()
            (parts[1](parts[0](x)).square().mean() * (-1 if index == 1 else 1)).log().backward()
            optimizer.step()


def test_two_optimizers_take_turns_and_one_has_a_closure():
    model = Net(lambda net, h: Double.apply(h))
    first, second = torch.optim.Adam(model.body.parameters()), torch.optim.LBFGS(model.head.parameters(), max_iter=2)

    def closure():
        model.zero_grad()
        (loss := model.loss(batch)).backward()
        return loss

    with mine.watch_gradients(model, [first, second]) as health:
        for batch in batches(45):  # noqa: B007
            closure()
            first.step()
            second.step(closure)
    assert_healthy(health.summary(), steps=90)


def test_a_compiled_model_is_compiled_once():
    torch.compiler.reset()
    model = nn.Linear(4, 1)
    compiled, optimizer = torch.compile(model, backend="eager", fullgraph=True), torch.optim.Adam(model.parameters())
    with torch._dynamo.config.patch(error_on_recompile=True), mine.watch_gradients(model, optimizer) as health:
        for x, y in batches(12):
            optimizer.zero_grad()
            (compiled(x) - y).square().mean().backward()
            optimizer.step()
    assert_healthy(health.summary(), steps=12)


def test_the_model_can_be_copied_meanwhile_and_all_is_put_back_after_an_error():
    model, before = nn.Linear(4, 1), (torch.autograd.backward, torch.amp.GradScaler.step)
    optimizer = torch.optim.SGD(model.parameters())
    with pytest.raises(ZeroDivisionError), mine.watch_gradients(model, optimizer):
        torch.save(model, io.BytesIO())
        copy.deepcopy(model)(torch.ones(4))
        raise ZeroDivisionError
    assert (torch.autograd.backward, torch.amp.GradScaler.step) == before
    assert not (model._forward_pre_hooks or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
    assert "__init__" not in vars(torch.autograd.function.FunctionCtx)


def test_a_loop_without_a_step_is_told_so():
    assert "took no step" in watch(Net(), batches(3), accumulate=5)["notes"][0]


@pytest.mark.parametrize("name", ["unused layer", "always zero", "left out of the optimizer"])
def test_the_patterns_in_the_message_let_the_run_pass(name):
    faulty = test_wiring.CASES[name][2]
    patterns = json.loads(re.search(r"ignore=(\[.*\])", test_wiring.stopped_by(faulty()).message)[1])
    assert patterns == ["part.*" if name == "unused layer" else "body.*"]
    assert_healthy(watch(faulty(), ignore=patterns))
    assert_healthy(fit(faulty(), health=GradientHealth(ignore=patterns[0].removesuffix(".*"))))


def test_a_pattern_hides_nothing_else_and_one_that_matches_nothing_gets_a_note():
    with pytest.raises(GradientHealthError, match=r"of each of `part2.weight` and `part2.bias` has"):
        watch(Net(part=nn.Linear(1, 1), part2=nn.Linear(1, 1)), ignore="part")
    assert "`pooler.*` matches no parameter" in watch(Net(), batches(1), ignore=["pooler.*", "head"])["notes"][0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda net, optimizer: mine.watch_gradients([net], optimizer), "nn.ModuleList"),
        (lambda net, optimizer: mine.watch_gradients(net, net.parameters()), "torch.optim.Optimizer"),
        (lambda net, optimizer: mine.watch_gradients(net, optimizer, ignore=[net.head]), "patterns"),
        (lambda net, optimizer: mine.watch_gradients(net, optimizer, {"nan": "warn"}), "zero_learning_rate"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    net = Net()
    with pytest.raises(InputError, match=words):
        call(net, net.configure_optimizers())


def test_the_how_to_runs(capsys):
    manual = (Path(__file__).parents[2] / "docs/gradient-health.md").read_text(encoding="utf-8")
    code = re.search(r"## In a plain loop.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    model, loader = nn.Linear(4, 3), [(torch.randn(8, 4), torch.randint(3, (8,)))] * 12
    optimizer = torch.optim.Adam(model.parameters())
    exec(code, {"torch": torch, "mine": mine, "model": model, "optimizer": optimizer, "loader": loader})
    assert "'steps': 12" in capsys.readouterr().out

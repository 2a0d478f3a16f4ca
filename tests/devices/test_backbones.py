"""A backbone runs on the job's GPU, frozen or fine-tuned, and its critic scores on the CPU."""

import pytest

import mine
from mine.backbones.tokens import TokenModel
from tests.backbones.models import QUICK, images, save, texts


@pytest.mark.parametrize(
    ("kind", "data", "more"),
    [
        ("bert", texts, []),
        pytest.param("vit", images, [], marks=pytest.mark.slow),
        pytest.param("bert", texts, ["encoder.x.finetune=true", "precision=fp16"], marks=pytest.mark.slow),
        pytest.param("resnet", images, ["encoder.x.finetune=true", "precision=bf16"], marks=pytest.mark.slow),
    ],
)
def test_a_backbone_gives_the_cpus_number(kind, data, more, tmp_path, monkeypatch):
    (x, y), keys = data(), [*QUICK, f"encoder.x.backbone={save(tmp_path, kind)}", *more]
    cpu = mine.estimate(x, y, overrides=[*keys, "accelerator=cpu"])
    devices, forward = [], TokenModel.forward
    monkeypatch.setattr(
        TokenModel, "forward", lambda self, rows: devices.append(rows.device.type) or forward(self, rows)
    )
    gpu = mine.estimate(x, y, overrides=[*keys, "accelerator=gpu"])
    assert devices.count("cuda") and "cpu" not in devices[devices.index("cuda") :]
    assert gpu.mi == pytest.approx(cpu.mi, abs=0.03) and gpu.mi > 0.15
    assert gpu.critic.score(x, y).mean() == pytest.approx(cpu.critic.score(x, y).mean(), abs=0.05)

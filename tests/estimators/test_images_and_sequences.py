import subprocess
import sys

import numpy as np
import pytest

import mine
from mine.estimators import limits
from mine.io.limits import MAX_STEPS
from mine.nn.patches import PatchSequenceEncoder
from tests.helpers import fast, normal

SHORT = ["training.folds=2", "training.max_steps=60"]


def tones(rows, length):
    """One of two tones, at any phase, under louder noise. The truth is all but ln 2."""
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=(rows, 1))
    tone = np.sin(np.arange(length) * (0.3 + 0.2 * label) + rng.uniform(0, 2 * np.pi, (rows, 1)))
    return (0.7 * tone + rng.normal(size=tone.shape))[:, None].astype(np.float32), label[:, 0]


def test_the_network_alone_finds_a_tone_in_long_sequences(monkeypatch):
    """No linear model can. Batches shrink to hold a bounded number of values."""
    sizes, forward = set(), PatchSequenceEncoder.forward

    def counting(self, x, mask):
        sizes.update([len(x)] * self.training)
        return forward(self, x, mask)

    monkeypatch.setattr(PatchSequenceEncoder, "forward", counting)
    monkeypatch.setattr("mine.estimators.critic.inputs.BATCH_VALUES", 20_000)
    assert fast(*tones(200, 1000), *SHORT).mi > 0.5
    assert sizes == {20}


def test_a_saved_critic_scores_as_before_and_without_noise(tmp_path):
    label = np.arange(200) % 2
    images = normal(200, 1, 12, 20) + label[:, None, None, None]
    critic = fast(images, label, *SHORT, "training.max_steps=20").critic
    critic.save(tmp_path / "critic")
    assert np.array_equal(mine.load_critic(tmp_path / "critic").score(images, label), critic.score(images, label))
    assert critic.score(images, label).mean() > 0.5


def test_a_critic_scores_long_rows_a_few_at_a_time(monkeypatch):
    sequences, label = tones(40, 500)
    critic = fast(sequences, label, *SHORT, "training.max_steps=1").critic
    whole, sizes, forward = critic.score(sequences, label), set(), PatchSequenceEncoder.forward
    monkeypatch.setitem(limits.CHUNK_VALUES, "cpu", 500)
    monkeypatch.setattr(
        PatchSequenceEncoder, "forward", lambda own, x, mask: sizes.add(len(x)) or forward(own, x, mask)
    )
    assert critic.score(sequences, label) == pytest.approx(whole, abs=1e-5)
    assert sizes == {8}


@pytest.mark.parametrize("is_padded", [False, True])
def test_tokens_with_more_features_than_steps_need_no_key(is_padded, tmp_path):
    """Each token is centred, as after a layer norm, so the mean over its features tells nothing."""
    label, direction = np.arange(600) % 2, normal(200, seed=1)
    tokens = normal(600, 24, 200) + 0.15 * label[:, None, None] * direction
    tokens -= tokens.mean(2, keepdims=True)
    tokens[is_padded * np.arange(24) >= 12 + np.arange(600)[:, None] % 13] = np.nan
    found = fast(tokens, label, *SHORT, "training.max_steps=1")
    assert found.rows == 600 and found.mi > 0.62
    found.critic.save(tmp_path / "critic")
    assert mine.load_critic(tmp_path / "critic").score(tokens, label).mean() > 0.62


def test_sequences_past_the_limit_are_refused():
    equal = np.broadcast_to(np.float32(0), (20, 1, MAX_STEPS + 1))
    unequal = [np.zeros(MAX_STEPS + 1, np.float32), *normal(19, 5)]
    for sequences in (equal, unequal):
        with pytest.raises(mine.InputError, match="1,000,001 steps, more than the limit"):
            fast(sequences, np.arange(20) % 2)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the unit of peak memory is Linux's")
def test_ten_thousand_steps_fit_in_two_gigabytes():
    program = (
        "import resource, tests.estimators.test_images_and_sequences as own; "
        "mi = own.fast(*own.tones(300, 10_000)).mi; "
        "print(mi, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    mi, kibibytes = map(float, output.split()[-2:])
    assert mi > 0.6
    assert kibibytes * 1024 < 2e9

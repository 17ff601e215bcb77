import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.data.augmentation.variation import GeneratedNoise
from dse_sb.data.batches import BatchPipeline
from dse_sb.data.remixing import Remixer

PROBABILITY_NAMES = [field.name for field in dataclasses.fields(Remixer) if field.name.endswith("_probability")]
NEUTRAL_SETTINGS = {
    **dict.fromkeys([*PROBABILITY_NAMES, "speech_equalizer_db", "noise_equalizer_db", "snr_jitter_db"], 0),
    **dict.fromkeys(["speech_speed_range", "noise_speed_range"], (1, 1)),
}


def remix(speech, noise, sample_rate=16000, **settings):
    batch = BatchPipeline(Remixer(sample_rate, **NEUTRAL_SETTINGS | settings).create_items())(
        {"speech": speech, "noise": noise}
    )
    return batch.noisy, batch.clean


def remix_tone(seed=0, **settings):
    torch.manual_seed(seed)
    clean = 0.1 * torch.sin(2 * torch.pi * 1000 * torch.arange(8000) / 16000).expand(16, -1)
    noise = 0.02 * torch.randn_like(clean)
    return (clean + noise, clean), remix(clean, noise, **settings)


def compute_snr_db(noisy, clean):
    return 20 * torch.log10(clean.norm(dim=1) / (noisy - clean).norm(dim=1))


@given(st.integers(0, 1000), st.sampled_from([16000, 48000]))
def test_snr_is_kept_and_level_is_set(seed, sample_rate):
    settings = {name: 0.5 for name in PROBABILITY_NAMES if name.split("_")[0] not in ("pause", "clean", "leading")}
    original, remixed = remix_tone(
        seed, sample_rate=sample_rate, noise_equalizer_db=7, level_range_dbfs=(-40, -40), **settings
    )
    torch.testing.assert_close(compute_snr_db(*remixed), compute_snr_db(*original), atol=0.01, rtol=0)
    torch.testing.assert_close(remixed[0].square().mean(1), torch.full((16,), 1e-4))


def test_speed_shifts_the_frequency_of_some_rows():
    _, (_, clean) = remix_tone(speech_speed_range=(1.25, 1.25))
    assert set((2 * torch.fft.rfft(clean).abs().argmax(1)).tolist()) == {1000, 1250}


def test_clean_rows_equal_their_target():
    _, (noisy, clean) = remix_tone(clean_probability=1)
    assert torch.equal(noisy, clean)
    assert clean.any()


def test_band_limit_applies_to_the_noise():
    _, (noisy, _) = remix_tone(band_limit_probability=1)
    power = torch.fft.rfft(noisy).abs().square()
    # About 60 % of the rows have the telephone band.
    assert (power[:, 2300:].sum(1) / power.sum(1)).quantile(0.25) < 1e-6


@pytest.mark.parametrize("batch_size", [1, 3])
def test_silence_stays_finite(batch_size):
    silence = torch.zeros(batch_size, 4000)
    noisy, clean = remix(silence, silence, **dict.fromkeys(PROBABILITY_NAMES, 0.9))
    assert noisy.isfinite().all()
    assert not clean.any()


def test_rumble_is_below_150_hz_and_only_weak_rumble_is_in_the_target():
    _, (noisy, clean) = remix_tone(clean_probability=1, rumble_probability=1)
    power = torch.fft.rfft(noisy).abs().square()
    bands = power[:, :300].split([75, 225], 1)
    rumble_db, leakage_db = (10 * (band.sum(1) / power[:, 450:550].sum(1)).log10() for band in bands)
    is_kept = (noisy == clean).all(1)
    assert -26.5 < rumble_db[is_kept].min() < rumble_db[is_kept].max() < -10.5
    assert -11.5 < rumble_db[~is_kept].min() < rumble_db[~is_kept].max() < 2.5
    assert leakage_db.max() < -30


def test_wide_variation_squares_the_speed():
    _, (_, clean) = remix_tone(speech_speed_range=(1.2, 1.2), wide_variation_probability=1)
    assert set((2 * torch.fft.rfft(clean).abs().argmax(1)).tolist()) == {1000, 1440}


def test_wide_variation_boosts_the_treble_within_its_limit():
    torch.manual_seed(0)
    tones = torch.sin(2 * torch.pi * torch.tensor([[200], [6000]]) * torch.arange(8000) / 16000).sum(0).expand(32, -1)
    _, clean = remix(tones, 0 * tones, wide_variation_probability=1)
    low, high = torch.fft.rfft(clean).abs()[:, [100, 3000]].unbind(1)
    boost_db = 20 * (high / low).log10()
    assert -0.1 < boost_db.min() < 3
    assert 8 < boost_db.max() < 11.6


@pytest.mark.parametrize(("frequency", "clean_probability", "line_count"), [(4500, 1, 3), (4500, 0, 1), (500, 1, 1)])
def test_frication_adds_two_sidebands_to_the_treble_of_clean_rows(frequency, clean_probability, line_count):
    torch.manual_seed(0)
    tone = torch.sin(2 * torch.pi * frequency * torch.arange(8000) / 16000).expand(32, -1)
    settings = {"wide_variation_probability": 1, "clean_probability": clean_probability}
    _, clean = remix(tone, 0 * tone, **settings)
    magnitudes = torch.fft.rfft(clean * torch.hann_window(8000)).abs()
    is_line = magnitudes > 0.01 * magnitudes.amax(1, keepdim=True)
    assert (is_line[:, 1:] & ~is_line[:, :-1]).sum(1).median() == line_count


def test_generated_noise_replaces_some_rows_at_the_same_power():
    torch.manual_seed(0)
    speech, noise = torch.randn(2, 64, 4000) * torch.rand(64, 1)
    generated = GeneratedNoise(16000, 0.25)(speech, noise)
    assert 8 < (generated != noise).any(1).sum() < 24
    torch.testing.assert_close(generated.norm(dim=1), noise.norm(dim=1))

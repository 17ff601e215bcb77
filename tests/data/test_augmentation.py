"""Every augmentation at every stage. Speech and noise are independent white noise, so lag and gain are measurable."""

import functools
import random

import numpy as np
import pytest
import scipy.signal
import torch
from speechbrain.augment import time_domain

from dse_sb.data.augmentation import Augmentation, Augmenter
from dse_sb.data.mixtures import create_evaluation_mixtures
from dse_sb.data.reading import AudioReader
from dse_sb.errors import SettingError
from tests.data.generated_corpus import (
    SAMPLE_RATE,
    compute_snr_db,
    create_corpus,
    create_loader,
    create_noise,
    read_epoch,
    write_corpus,
    write_manifest,
    write_paired_corpus,
)

STAGES = ("speech", "noise", "pair", "mixture")
# An inverted direct path after 50 samples, and a tail with a quarter of its energy.
RESPONSE = np.concatenate([np.zeros(50), [-0.4], create_noise(0.1, 5, 0.2 / 800**0.5)]).astype(np.float32)
CASES = {
    "AddNoise": ({"csv_file": "noise.csv", "snr_low": 0, "snr_high": 5}, "noise mixture"),
    "AddReverb": ({"csv_file": "rir.csv"}, "speech noise pair mixture"),
    "SpeedPerturb": ({"orig_freq": SAMPLE_RATE, "speeds": [90, 110]}, "speech noise pair"),
    "Resample": ({"orig_freq": SAMPLE_RATE, "new_freq": 6000}, "speech noise pair"),
    "DropFreq": ({"drop_freq_count_high": 1, "drop_freq_width": 0.02}, "speech noise pair mixture"),
    "DropChunk": ({"drop_length_low": 20, "drop_length_high": 60}, "noise mixture"),
    "FastDropChunk": ({"drop_length_low": 20, "drop_length_high": 60, "drop_count_high": 3}, "noise mixture"),
    "DoClip": ({"clip_low": 0.5, "clip_high": 0.6}, "noise mixture"),
    "RandAmp": ({}, "speech pair"),
    "ChannelDrop": ({"drop_rate": 0.5}, "speech noise"),
    "ChannelSwap": ({"min_swap": 3, "max_swap": 3}, "speech noise"),
    "CutCat": ({}, "pair"),
    "DropBitResolution": ({}, "noise mixture"),
    "SignFlip": ({}, "speech noise pair"),
    "pink_noise_like": ({}, "noise"),
}
ALLOWED = [(name, stage) for name, (_, stages) in CASES.items() for stage in stages.split()]
REFUSED = [(name, stage) for name in CASES for stage in STAGES if (name, stage) not in ALLOWED]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("augmentation")
    for name, waveform in (("rir", RESPONSE), ("noise", create_noise(3, 77))):
        manifest = write_manifest(directory, {f"{name}.wav": waveform})[["ID", "duration"]]
        manifest = manifest.assign(wav=f"$data_root/{name}.wav", wav_format="wav", wav_opts="")
        manifest.to_csv(directory / f"{name}.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def corpus(directory):
    def create_channels(seed):
        return np.stack([create_noise(2, 3 * seed + channel + 100) for channel in range(3)], 1)

    speech = write_manifest(directory, {f"speech/{index}.wav": create_channels(index) for index in range(2)})
    return create_corpus(speech, write_manifest(directory, {"noise/0.wav": create_channels(9)}))


@pytest.fixture
def create_augmentation(directory):
    def create(name, stage, probability=1.0, **arguments):
        arguments = CASES[name][0] | arguments
        if arguments.get("csv_file"):
            arguments |= {"csv_file": str(directory / arguments["csv_file"])}
            arguments |= {"replacements": {"data_root": str(directory)}}
        item = getattr(time_domain, name)
        transform = item(**arguments) if isinstance(item, type) else functools.partial(item, **arguments)
        return Augmentation(transform, stage, probability)

    return create


def prepare(augmentation):
    Augmenter([augmentation], AudioReader(SAMPLE_RATE), 4000)
    return augmentation


def apply(augmentation, *rows, seed=0):
    return prepare(augmentation).apply(np.stack(rows), np.random.default_rng(seed))


@pytest.mark.parametrize(("name", "stage"), ALLOWED)
def test_pair_stays_aligned_and_consistent_in_gain(corpus, create_augmentation, name, stage):
    loader = create_loader(corpus, snrs_db=[10], augmentations=[create_augmentation(name, stage)])
    noisy, clean, _ = read_epoch(loader)
    assert noisy.shape == clean.shape == (8, 4000)
    assert np.abs(noisy).max() <= 1
    assert [scipy.signal.correlate(*pair).argmax() for pair in zip(noisy, clean, strict=True)] == [3999] * 8
    gains = (noisy * clean).sum(1) / (clean * clean).sum(1)
    # Clipping, chunks and a notch remove a few percent of the target from the input.
    np.testing.assert_allclose(gains, 1, atol=0.08 if stage == "mixture" else 0.03)
    if stage in ("speech", "noise"):
        np.testing.assert_allclose(compute_snr_db(noisy, clean), 10, atol=1e-3)
    assert (clean[:, -20:] != 0).any(1).all()


@pytest.mark.parametrize(("name", "stage"), ALLOWED)
def test_draws_depend_on_seed_alone_and_spare_validation(corpus, create_augmentation, name, stage):
    def read_validation():
        mixtures = create_evaluation_mixtures(corpus, "valid", sample_rate=SAMPLE_RATE, snrs_db=[5])
        return [(mixture.noisy, mixture.clean) for mixture in mixtures]

    expected_validation, states = read_validation(), (torch.get_rng_state(), random.getstate())
    loader = create_loader(corpus, augmentations=[create_augmentation(name, stage)])
    first, second = read_epoch(loader, 0)[0], read_epoch(loader, 1)[0]
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()
    torch.rand(3), random.random()
    resumed = create_loader(corpus, augmentations=[create_augmentation(name, stage)])
    np.testing.assert_array_equal(read_epoch(resumed, 1, step=1)[0], second[4:])
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(read_validation(), expected_validation)


@pytest.mark.parametrize(("name", "stage"), ALLOWED)
def test_transform_changes_sound_and_keeps_silence_finite(create_augmentation, name, stage):
    shape = {"ChannelDrop": (1, 4000, 3), "ChannelSwap": (1, 4000, 3), "CutCat": (4, 4000, 3)}.get(name)
    shape = shape or (1 + (stage == "pair"), 4000)
    sound = create_noise(np.prod(shape) / SAMPLE_RATE).reshape(shape)
    augmentation = create_augmentation(name, stage)
    assert any(not np.array_equal(apply(augmentation, *sound, seed=seed), sound) for seed in range(6))
    assert not apply(augmentation, *(0 * sound)).any()
    argument = sound.copy()
    for seed in range(6):
        augmentation.apply(argument, np.random.default_rng(seed))
    assert np.array_equal(argument, sound) == (name != "CutCat")
    sound[:, :3000] = sound[1:] = 0
    assert np.isfinite(apply(augmentation, *sound)).all()


@pytest.mark.parametrize(("name", "stage"), REFUSED)
def test_corrupting_stage_is_refused(create_augmentation, name, stage):
    with pytest.raises(SettingError, match=f"{name} at the stage {stage}: .*; use "):
        create_augmentation(name, stage)


@pytest.mark.parametrize("name", [name for name, stage in ALLOWED if stage == "pair"])
def test_both_sides_share_one_draw(tmp_path, create_augmentation, name):
    corpus = write_paired_corpus(tmp_path, [1.5, 0.2])
    noisy, clean, lengths = read_epoch(create_loader(corpus, augmentations=[create_augmentation(name, "pair")]))
    np.testing.assert_allclose(noisy, 2 * clean, atol=1e-5)
    np.testing.assert_allclose(lengths, 4000 - (clean[:, ::-1] != 0).argmax(1), atol=2)


@pytest.mark.parametrize("name", [name for name, stage in ALLOWED if stage == "mixture"])
def test_mixture_stage_leaves_target_unchanged(tmp_path, create_augmentation, name):
    corpus = write_corpus(tmp_path, [0.5] * 4)
    clean = read_epoch(create_loader(corpus, augmentations=[create_augmentation(name, "mixture")]))[1]
    np.testing.assert_array_equal(clean, read_epoch(create_loader(corpus))[1])


@pytest.mark.parametrize("stage", ["speech", "mixture"])
def test_reverb_equals_linear_convolution_from_direct_path(create_augmentation, stage):
    dry, response = create_noise(0.5), -RESPONSE[50:]
    expected = np.convolve(dry, response / (response[0] if stage == "mixture" else np.linalg.norm(response)))
    np.testing.assert_allclose(apply(create_augmentation("AddReverb", stage), dry)[0], expected[:4000], atol=1e-5)


@pytest.mark.parametrize("csv_file", [None, "noise.csv"])
def test_add_noise_keeps_gain_of_input(create_augmentation, csv_file):
    clean = create_noise(0.5)
    noisy = apply(create_augmentation("AddNoise", "mixture", csv_file=csv_file, snr_low=3, snr_high=3), clean)[0]
    assert compute_snr_db(noisy, clean) == pytest.approx(3, abs=1e-3)


def test_clipping_equals_clamp(create_augmentation):
    clean = create_noise(0.5)
    limit = 0.25 * np.abs(clean).max()
    clipped = apply(create_augmentation("DoClip", "mixture", clip_low=0.25, clip_high=0.25), clean)[0]
    np.testing.assert_allclose(clipped, clean.clip(-limit, limit), atol=1e-7)


def test_fast_drop_chunk_respects_its_range(create_augmentation):
    augmentation = create_augmentation("FastDropChunk", "mixture", drop_start=1000, drop_end=1500)
    for seed in range(5):
        dropped = np.flatnonzero(apply(augmentation, np.ones(4000, np.float32), seed=seed)[0] == 0)
        assert 1000 <= dropped.min() < dropped.max() < 1500


def test_pink_noise_has_equal_power_per_octave_and_no_infrasound(create_augmentation):
    power = np.abs(np.fft.rfft(apply(create_augmentation("pink_noise_like", "noise"), create_noise(10))[0])) ** 2
    assert power[1000:2000].sum() / power[16000:32000].sum() == pytest.approx(1, abs=0.15)
    assert power[:200].sum() < 1e-6 * power.sum()


@pytest.mark.parametrize(
    ("name", "arguments"), [("ChannelDrop", {}), ("ChannelSwap", {"min_swap": 16, "max_swap": 16})]
)
def test_channel_augmentation_reads_all_demand_microphones(tmp_path, create_augmentation, name, arguments):
    corpus, frequencies = write_corpus(tmp_path), 100 * np.arange(1, 17)
    seconds = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    tones = {f"TBUS/ch{hz // 100:02d}.wav": 0.1 * np.sin(2 * np.pi * hz * seconds) for hz in frequencies}
    corpus.noise["train"] = write_manifest(tmp_path, tones)[:1]
    noisy, clean, _ = read_epoch(create_loader(corpus, augmentations=[create_augmentation(name, "noise", **arguments)]))
    is_present = np.abs(np.fft.rfft(noisy - clean))[:, frequencies // 2] > 1
    assert is_present.any(0).sum() > 6
    assert is_present.sum(1).mean() == pytest.approx(8 if name == "ChannelDrop" else 1, rel=0.25)


def test_probability_is_share_of_segments(tmp_path, create_augmentation):
    augmentation = create_augmentation("RandAmp", "pair", 0.25, amp_low=0.9, amp_high=0.9)
    noisy = read_epoch(create_loader(write_corpus(tmp_path, [20]), segment_seconds=0.05, augmentations=[augmentation]))[
        0
    ]
    assert (np.abs(noisy).max(1) > 0.7).mean() == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize(
    ("name", "stage", "arguments", "message"),
    [
        ("SpeedPerturb", "speech", {"speeds": [1.0]}, "percentages"),
        ("Resample", "pair", {"orig_freq": 16000}, "sample_rate=8000"),
        ("DropChunk", "mixture", {"drop_length_high": 5000}, "4000 samples"),
        ("DoClip", "mixture", {"clip_low": 0}, "clip_low"),
        ("AddReverb", "pair", {"csv_file": "missing.csv"}, "missing.csv"),
        ("AddNoise", "noise", {"sorting": "original"}, "sorting"),
        ("ChannelDrop", "noise", {}, "noise is mono"),
        ("ChannelSwap", "noise", {"min_swap": 0, "max_swap": 0}, "max_swap"),
        ("CutCat", "pair", {}, "batch_size"),
        ("pink_noise_like", "noise", {"alpha": 1}, "alpha"),
        ("SignFlip", "target", {}, "stage must be"),
        ("SignFlip", "pair", {"probability": 50}, "probability"),
    ],
)
def test_invalid_setting_is_refused_at_start(tmp_path, create_augmentation, name, stage, arguments, message):
    corpus = write_corpus(tmp_path, [1])
    with pytest.raises(SettingError, match=message):
        create_loader(corpus, batch_size=1, augmentations=[create_augmentation(name, stage, **arguments)])


def test_paired_corpus_refuses_stage_before_mixing(tmp_path, create_augmentation):
    with pytest.raises(SettingError, match="paired corpus"):
        create_loader(write_paired_corpus(tmp_path, [1]), augmentations=[create_augmentation("SignFlip", "speech")])


def test_own_transform_is_applied_and_checked(corpus):
    assert (read_epoch(create_loader(corpus, augmentations=[Augmentation(torch.abs, "speech")]))[1] >= 0).all()
    for transform, message in ((torch.diff, "shape"), (torch.log, "NaN")):
        with pytest.raises(SettingError, match=message):
            read_epoch(create_loader(corpus, augmentations=[Augmentation(transform, "mixture")]))
    with pytest.raises(SettingError, match=r"augmentations\[0\]"):
        create_loader(corpus, augmentations=[time_domain.SignFlip()])


def test_subclass_may_modify_its_input_and_draw_from_python_generator():
    class InPlaceGain(time_domain.RandAmp):
        def forward(self, waveforms):
            return waveforms.mul_(1 + random.random())

    augmentation, waveforms = Augmentation(InPlaceGain(), "speech"), np.ones((1, 10), np.float32)
    first, second = (augmentation.apply(waveforms, np.random.default_rng(0)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.min() > waveforms.max() == 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("name", "arguments"), [("ChannelDrop", {}), ("ChannelSwap", {}), ("ChannelSwap", {"min_swap": 2, "max_swap": 2})]
)
def test_channel_selection_equals_speechbrain(create_augmentation, name, arguments, seed):
    adapter = create_augmentation(name, "speech", **arguments).adapter
    waveforms = torch.from_numpy(create_noise(0.3).reshape(1, -1, 3))
    torch.manual_seed(seed)
    expected = adapter.transform(waveforms.clone())
    expected = expected[..., :1] if name == "ChannelSwap" else expected[..., expected[0].any(0)]
    torch.manual_seed(seed)
    torch.testing.assert_close(adapter(waveforms), expected if expected.numel() else waveforms)


@pytest.mark.parametrize("alpha", [0, 0.5, 1, 2])
def test_pink_noise_slope_follows_alpha(create_augmentation, alpha):
    augmentation = create_augmentation("pink_noise_like", "noise", alpha_low=alpha, alpha_high=alpha)
    power = np.abs(np.fft.rfft(apply(augmentation, create_noise(10))[0].astype(float))) ** 2
    assert power[1000:2000].mean() / power[4000:8000].mean() == pytest.approx(16**alpha, rel=0.15)


@pytest.mark.parametrize("base", [time_domain.ChannelDrop, time_domain.ChannelSwap])
def test_subclass_of_a_channel_transform_is_refused(base):
    with pytest.raises(SettingError, match="subclass"):
        prepare(Augmentation(type("Subclass", (base,), {})(), "speech"))


def test_drop_freq_equals_speechbrain(create_augmentation):
    adapter = create_augmentation("DropFreq", "pair", drop_freq_count_high=3).adapter
    waveforms = torch.from_numpy(create_noise(1).reshape(2, -1))
    torch.manual_seed(1)
    expected = adapter.transform(waveforms)
    torch.manual_seed(1)
    torch.testing.assert_close(adapter(waveforms), expected)

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.data.framing import overlap_add, split_frames
from dse_sb.data.matrix_fourier import compute_irfft, compute_rfft


@given(frame_samples=st.integers(1, 130) | st.sampled_from([512, 1400, 1411, 1536]))
def test_matrix_transforms_equal_numpy(frame_samples):
    generator = np.random.default_rng(frame_samples)
    frames = generator.normal(size=(2, 3, frame_samples))
    spectrum = torch.view_as_complex(compute_rfft(torch.tensor(frames)).contiguous())
    np.testing.assert_allclose(spectrum, np.fft.rfft(frames), atol=1e-9)
    modified = spectrum * torch.tensor(np.exp(1j * generator.normal(size=spectrum.shape)))
    actual = compute_irfft(torch.view_as_real(modified), frame_samples)
    np.testing.assert_allclose(actual, np.fft.irfft(modified.numpy(), frame_samples), atol=1e-9)


@given(hop_samples=st.integers(1, 9), overlap_samples=st.integers(0, 20), frame_count=st.integers(1, 6))
def test_overlap_add_counts_each_sample_once_per_frame(hop_samples, overlap_samples, frame_count):
    frame_samples = hop_samples + overlap_samples
    waveform = torch.arange(1.0, 1 + frame_count * hop_samples + overlap_samples)[None]
    expected = torch.zeros_like(waveform)
    for start in range(0, frame_count * hop_samples, hop_samples):
        expected[:, start : start + frame_samples] += waveform[:, start : start + frame_samples]
    assert torch.equal(overlap_add(split_frames(waveform, frame_samples, hop_samples), hop_samples), expected)

"""RNNoise through its C interface, without the Python layer of `pyrnnoise`, which supplies the library."""

import ctypes
import weakref

import numpy as np
from pyrnnoise.rnnoise import lib

from dse_sb.audio import resample_audio

SAMPLE_RATE, FRAME_SAMPLES, DELAY_SAMPLES, FULL_SCALE = 48000, 480, 960, 32768

# Plain addresses avoid one ctypes pointer object per frame.
process_frame = ctypes.CFUNCTYPE(ctypes.c_float, *[ctypes.c_void_p] * 3)(("rnnoise_process_frame", lib))


class RnnoiseStream:
    """One RNNoise state, and the `speech_probability` of its latest frame."""

    def __init__(self) -> None:
        self.state, self.speech_probability = lib.rnnoise_create(None), 0.0
        weakref.finalize(self, lib.rnnoise_destroy, self.state)

    def process_frames(self, frames: np.ndarray) -> np.ndarray:
        """Denoise `frames`, as `split_frames` returns them, with one C call each. The output lags by 20 ms."""
        frames = np.ascontiguousarray(frames, np.float32)
        output = np.empty_like(frames)
        input_address, output_address = frames.ctypes.data, output.ctypes.data
        for offset in range(0, frames.nbytes, FRAME_SAMPLES * frames.itemsize):
            self.speech_probability = process_frame(self.state, output_address + offset, input_address + offset)
        return output


def split_frames(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `waveform`, `[time]`, as float32 `[frames, 480]` at 48 kHz on the 16-bit scale, padded for the delay."""
    samples = resample_audio(waveform.astype(np.float32), sample_rate, SAMPLE_RATE) * FULL_SCALE
    return np.pad(samples, (0, DELAY_SAMPLES + FRAME_SAMPLES - len(samples) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)


def enhance_waveform(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `waveform`, `[time]`, denoised, at its own sample rate and length and without the delay."""
    output = RnnoiseStream().process_frames(split_frames(waveform, sample_rate)).ravel()[DELAY_SAMPLES:]
    return resample_audio(output / FULL_SCALE, SAMPLE_RATE, sample_rate)[: len(waveform)]

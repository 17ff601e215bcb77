"""Sample rate conversion for the metrics whose authors' values depend on one particular filter."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dse_sb.evaluation.waveforms import Waveform, read_span


class ResampledWaveform:
    """`waveform` at `target_rate`, computed on access with the taps `design_filter(up, down)`.

    This is `scipy.signal.resample_poly` for any span, and without its 0.7 s import.
    """

    def __init__(
        self, waveform: Waveform, sample_rate: int, target_rate: int, design_filter: Callable[[int, int], np.ndarray]
    ) -> None:
        divisor = math.gcd(target_rate, sample_rate)
        self.waveform, self.up, self.down = waveform, target_rate // divisor, sample_rate // divisor
        self.design_filter = design_filter

    def __len__(self) -> int:
        return -(-len(self.waveform) * self.up // self.down)

    def __getitem__(self, span: slice, /) -> np.ndarray:
        up, down, indices = self.up, self.down, range(len(self))[span]
        if up == down or not indices:
            return self.waveform[indices.start : indices.stop].astype(float)
        taps = self.design_filter(up, down)
        margin, output = len(taps) // up + 1, np.empty(len(indices))
        origin = indices.start * down // up - margin
        padded = read_span(self.waveform, origin, indices.stop * down // up + margin).astype(float)
        for phase in range(min(up, len(output))):
            last_index, first_tap = divmod(indices[phase] * down + len(taps) // 2, up)
            phase_taps, phase_output = taps[first_tap::up][::-1].copy(), output[phase::up]
            windows = sliding_window_view(padded, len(phase_taps))[last_index + 1 - len(phase_taps) - origin :: down]
            phase_output[:] = np.vecdot(windows[: len(phase_output)], phase_taps)
        return output

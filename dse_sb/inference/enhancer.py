"""The public interface for enhancing arrays, files and live audio."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from dse_sb.errors import AudioError, ModelError, SettingError
from dse_sb.inference.attenuation import check_max_attenuation
from dse_sb.inference.file_enhancement import FileOptions, enhance_file
from dse_sb.inference.graph_network import BATCH_CALL_SHAPES, STREAM_CALL_SHAPES
from dse_sb.inference.model_probes import find_network_kind
from dse_sb.inference.model_settings import ModelKind, ModelSettings, read_model_settings
from dse_sb.inference.network import Network, load_network
from dse_sb.inference.pipeline import Pipeline
from dse_sb.inference.samples import (
    check_sample_rate,
    convert_to_array,
    get_channel_count,
    restore_container,
)
from dse_sb.inference.stream import Stream
from dse_sb.inference.stream_batch import process_frames

MAX_SURROUND_CHANNEL_COUNT = 8


class Enhancer:
    """Removes noise from speech with one model. Any number of threads may use it at once.

    Example:
        >>> enhancer = Enhancer.from_pretrained()
        >>> enhancer.enhance_waveform(np.zeros((48000, 2), np.float32), 48000).shape
        (48000, 2)
    """

    def __init__(
        self,
        settings: ModelSettings,
        network: Network,
        thread_count: int | None = None,
        max_attenuation_db: float | None = None,
        link_channels: bool = True,
        dereverb: float | None = 0.0,
    ) -> None:
        if thread_count is not None and not (isinstance(thread_count, Integral) and thread_count >= 1):
            raise SettingError(f"thread_count must be a positive integer or None, not {thread_count!r}")
        check_max_attenuation(max_attenuation_db)
        self.kind = settings.kind or find_network_kind(network, settings.block_samples, settings.input_bin_count, False)
        self.settings, self.network, self.sample_rate = replace(settings, kind=self.kind), network, settings.sample_rate
        self.dereverb, self.supports_dereverb = settings.check_dereverb(dereverb), "dereverb" in settings.state_indices
        self.thread_count = thread_count or os.process_cpu_count() or 1
        self.max_attenuation_db, self.link_channels = max_attenuation_db, link_channels
        self._warm_shapes: set[tuple[int, int]] = set()

    @classmethod
    def from_pretrained(
        cls,
        source: str | Path | None = "live",
        *,
        dereverb: float | None = 0.0,
        device: str = "cpu",
        thread_count: int | None = None,
        max_attenuation_db: float | None = None,
        link_channels: bool = True,
        trust_model_code: bool = False,
    ) -> Self:
        """Load the model `source`.

        Args:
            source: "live" or "pretrained" for the shipped causal model, "studio" for the shipped offline model, a model
                directory, or the name of a Hugging Face repository.
            dereverb: The amount of reverberation to remove, from 0 to 1.
            device: A torch device. Any but "cpu" runs the model on torch.
            thread_count: Number of channels, windows or files in progress at once; by default the number of cores.
            max_attenuation_db: The most by which noise is lowered, in dB. 0 returns the input; None is no limit.
            link_channels: Whether all channels get the same filter, which keeps a stereo image. Pass False if the
                channels are unrelated tracks.
            trust_model_code: Whether to import classes from outside `dse_sb` that the directory names.
        """
        settings = read_model_settings("live" if source is None else source)
        network = load_network(settings, str(device), trust_model_code)
        return cls(settings, network, thread_count, max_attenuation_db, link_channels, dereverb)

    def create_stream(self, sample_rate: int, channel_count: int | None = None) -> Stream:
        """Return an independent stream for live audio at `sample_rate` Hz. The first chunk can set `channel_count`."""
        if self.kind == ModelKind.OFFLINE:
            raise ModelError(
                f"the model in {self.settings.directory} is offline: its output depends on later audio, or on how the "
                "audio is divided, so it cannot stream. Use enhance_waveform or enhance_file, or the model live"
            )
        self._warm_up(STREAM_CALL_SHAPES)
        return self._create_stream(check_sample_rate(sample_rate), channel_count, 1)

    def process_frames(self, streams: Sequence[Stream], frames: Sequence[Any]) -> list[Any]:
        """Return `stream.process_frame(frame)` for each pair, computed in shared network calls.

        The streams may differ from call to call. A frame of None skips its stream, and its result is None. The result
        of an invalid frame is its `AudioError`, which is not raised, and its stream is unchanged.
        """
        if self.settings.batch_state_shapes is not None:
            self._warm_up(BATCH_CALL_SHAPES)
        return process_frames(streams, frames)

    def enhance_waveform(self, waveform: Any, sample_rate: int) -> Any:
        """Enhance `waveform`, `[time]` or `[time, channels]` at `sample_rate` Hz, and return the same type and shape.

        `waveform` is a NumPy array or a torch tensor: floating-point with a full scale of 1, int16 or int32.
        """
        sample_rate, array = check_sample_rate(sample_rate), convert_to_array(waveform)
        channel_count = get_channel_count(array.shape)
        if not array.size:
            raise AudioError(f"the waveform is empty: its shape is {list(array.shape)}")
        if MAX_SURROUND_CHANNEL_COUNT < channel_count > len(array):
            raise AudioError(f"the waveform of shape {list(array.shape)} seems transposed: expected [time, channels]")
        stream = self._create_stream(sample_rate, channel_count, self.thread_count)
        output, index, step = np.empty_like(array), 0, stream.pipeline.slice_samples
        for block in stream.process_chunks(array[start : start + step] for start in range(0, len(array), step)):
            output[index : index + len(block)] = block
            index += len(block)
        return restore_container(output, waveform)

    def enhance_blocks(
        self, blocks: Iterable[np.ndarray], sample_rate: int, channel_count: int, thread_count: int = 1
    ) -> Iterator[np.ndarray]:
        """Lazily enhance consecutive `blocks`. With several threads or an offline model, the output lags."""
        return self._create_stream(check_sample_rate(sample_rate), channel_count, thread_count).process_chunks(blocks)

    def enhance_file(
        self,
        input_path: str | Path,
        output_path: str | Path,
        *,
        sample_rate: int | None = None,
        overwrite: bool = False,
        loudness_lufs: float | None = None,
        audio_tracks: Sequence[int] | None = None,
    ) -> None:
        """Enhance an audio or video file in constant memory. "-" is a WAV stream on standard input or output.

        The output keeps the input's format and all that is not enhanced; what its suffix cannot hold is logged. Of a
        damaged input, all that is readable is written, and then `DamagedAudioError` is raised.

        Args:
            input_path: The file to enhance, which is never replaced.
            output_path: The file to write, whose suffix selects the format.
            sample_rate: The output's rate in Hz; by default the input's.
            overwrite: Whether to replace an existing output.
            loudness_lufs: The output's integrated loudness, with true peaks below -1 dBTP. None keeps the level.
            audio_tracks: The indices, from 0, of the audio tracks to enhance; by default the file's default track.
        """
        options = FileOptions(sample_rate, overwrite, loudness_lufs, audio_tracks)
        enhance_file(self.enhance_blocks, Path(input_path), Path(output_path), options, self.thread_count)

    def _create_stream(self, sample_rate: int, channel_count: int | None, thread_count: int) -> Stream:
        def create_pipeline(count: int, dereverb: float) -> Pipeline:
            return Pipeline(self.settings, self.network, sample_rate, count, self.link_channels, thread_count, dereverb)

        return Stream(create_pipeline, sample_rate, channel_count, self.max_attenuation_db, self.dereverb)

    def _warm_up(self, shapes: Iterable[tuple[int, int]]) -> None:
        """Call a spectral network once with each batch size and length, so that no back end compiles in a live call."""
        for shape in set(shapes) - self._warm_shapes if self.settings.bin_count else ():
            runners = [self.network.create_runner() for _ in range(shape[0])]
            self.network.run_batch(runners, np.zeros((*shape, 1), np.complex64))
            self._warm_shapes.add(shape)

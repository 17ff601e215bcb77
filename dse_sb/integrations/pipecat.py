"""An audio filter for Pipecat's transports."""

from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
from pipecat.frames.frames import FilterControlFrame, FilterEnableFrame, FilterUpdateSettingsFrame

from dse_sb.errors import SettingError
from dse_sb.inference import Enhancer
from dse_sb.inference.stream import Stream
from dse_sb.integrations import resolve_enhancer

SETTING_NAMES = ("max_attenuation_db", "dereverb")


class DenoisingFilter(BaseAudioFilter):
    """Removes noise from the audio of one transport: `TransportParams(audio_in_filter=DenoisingFilter())`.

    Args:
        enhancer: The model and its initial settings, which any number of filters can share. By default `live`.
        channel_count: The transport's `audio_in_channels`, which Pipecat does not pass to a filter.

    Attributes:
        stream: The stream of the call, with its `speech_probability` and `latency_samples`. `start` creates it.
    """

    stream: Stream

    def __init__(self, enhancer: Enhancer | None = None, *, channel_count: int = 1) -> None:
        self._enhancer, self._channel_count = resolve_enhancer(enhancer), channel_count

    async def start(self, sample_rate: int) -> None:
        """Start a call at `sample_rate` Hz, with the enhancer's settings."""
        self.stream = self._enhancer.create_stream(sample_rate, self._channel_count)
        self._is_enabled, self._max_attenuation_db = True, self.stream.max_attenuation_db

    async def stop(self) -> None:
        """Discard the audio of the call."""
        # Pipecat also cleans up a transport whose setup failed before `start`.
        if hasattr(self, "stream"):
            self.stream.reset_state()

    async def process_frame(self, frame: FilterControlFrame) -> None:
        """Apply a `FilterEnableFrame`, or a `FilterUpdateSettingsFrame` whose keys are in `SETTING_NAMES`."""
        try:
            if isinstance(frame, FilterEnableFrame):
                self._is_enabled = frame.enable
            elif isinstance(frame, FilterUpdateSettingsFrame):
                for name, value in frame.settings.items():
                    self._update_setting(name, value)
        finally:
            # A limit of 0 dB keeps the latency, so disabling the filter neither drops nor repeats samples.
            self.stream.max_attenuation_db = self._max_attenuation_db if self._is_enabled else 0

    async def filter(self, audio: bytes) -> bytes:
        """Return as many enhanced int16 samples as `audio` holds, late by `stream.latency_samples`."""
        return self.stream.process_frame(audio)

    def _update_setting(self, name: str, value: float | None) -> None:
        if name not in SETTING_NAMES:
            raise SettingError(f"DenoisingFilter has no setting {name!r}: expected {' or '.join(SETTING_NAMES)}")
        setattr(self.stream, name, value)
        if name == "max_attenuation_db":
            self._max_attenuation_db = value

"""A frame processor for LiveKit's audio streams."""

from livekit import rtc

from dse_sb.inference import Enhancer
from dse_sb.inference.stream import Stream
from dse_sb.integrations import resolve_enhancer


class DenoisingProcessor(rtc.FrameProcessor[rtc.AudioFrame]):
    """Removes noise from one track at a time: `rtc.AudioStream(track, noise_cancellation=DenoisingProcessor())`.

    Args:
        enhancer: The model and its initial settings, which any number of processors can share. By default `live`.

    Attributes:
        stream: The stream of the current track, or None before its first frame.
    """

    def __init__(self, enhancer: Enhancer | None = None) -> None:
        self.stream: Stream | None = None
        self._enhancer, self._is_enabled = resolve_enhancer(enhancer), True

    @property
    def enabled(self) -> bool:
        """Whether frames are enhanced. Otherwise they pass unchanged and without latency."""
        return self._is_enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        # The stream misses the frames that pass meanwhile, and must not replay older audio afterwards.
        if not value and self.stream is not None:
            self.stream.reset_state()
        self._is_enabled = value

    def _process(self, frame: rtc.AudioFrame) -> rtc.AudioFrame:
        # LiveKit Agents passes on audio from before the connection without checking `enabled`.
        if not self._is_enabled:
            return frame
        audio_format = frame.sample_rate, frame.num_channels
        if self.stream is None or (self.stream.sample_rate, self.stream.channel_count) != audio_format:
            self.stream = self._enhancer.create_stream(*audio_format)
        # A frame's buffer may be longer than its audio.
        samples = frame.data[: frame.samples_per_channel * frame.num_channels]
        enhanced = self.stream.process_frame(bytearray(samples))
        return rtc.AudioFrame(enhanced, *audio_format, frame.samples_per_channel, userdata=frame.userdata)

    def _on_stream_info_updated(self, *, room_name: str, participant_identity: str, publication_sid: str) -> None:
        # LiveKit Agents reuses the processor for the next participant, who must not receive this one's samples.
        self._close()

    def _close(self) -> None:
        self.stream = None

"""Places decoded frames in time: finds the holes of a track, and the silence that keeps later audio in sync."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from dse_sb.audio.damage import DAMAGED, DamageReporter
from dse_sb.audio.media_parts import UNTIMED_FORMATS, DecodedFrame, Part

# A lasting jump in the timestamps within this range is a hole. A shorter one is jitter, and a longer one a new clock.
MIN_GAP_SECONDS, MAX_GAP_SECONDS = 0.05, 600
# The same for formats and codecs whose timestamps count samples.
MIN_EXACT_GAP_SECONDS = {("flac", "flac"): 0.0005, ("ogg", "flac"): 0.0005, ("ogg", "opus"): 0.015}
MAX_TOTAL_GAP_SECONDS = 3600
# FFmpeg derives the timestamps of AVI from packet sizes, which is exact only for these codecs.
AVI_CODECS = ("pcm_", "mp2", "mp3", "ac3")
# A jump lasts if this many frames confirm it.
LOOKAHEAD_FRAME_COUNT = 8
# Matroska and FLV round timestamps to milliseconds.
ROUNDING_SECONDS = 0.0015


class TimedFrame(NamedTuple):
    """`frame` comes from `packet`, after `gap_seconds` of silence. From a new clock on, timestamps may repeat."""

    frame: Any
    packet: Any
    gap_seconds: float = 0.0
    has_new_clock: bool = False


class Timeline:
    """The position in a track. `start_seconds` is the container's time at its first sample."""

    def __init__(self, reporter: DamageReporter) -> None:
        self.reporter = reporter
        self.seconds, self.total_gap_seconds = 0.0, 0.0
        self.start_seconds: float | None = None

    def place_frames(self, part: Part) -> Iterator[TimedFrame]:
        """Yield the frames of `part`, which follows the parts that were placed before."""
        format_name, codec_name = part.container.format.name, part.stream.codec_context.codec.canonical_name
        is_untimed = format_name in UNTIMED_FORMATS or (format_name == "avi" and not codec_name.startswith(AVI_CODECS))
        for timed_frame in self.place_by_size(part) if is_untimed else self.place_by_timestamp(part):
            frame = timed_frame.frame
            if self.start_seconds is None:
                self.start_seconds = (frame.pts or 0) * float(part.stream.time_base) - timed_frame.gap_seconds
            self.seconds += timed_frame.gap_seconds + frame.samples / frame.sample_rate
            yield timed_frame

    def limit_gap(self, gap_seconds: float, frame: Any) -> float:
        """Return `gap_seconds`, in whole frames if it is that but for rounding, or 0 if it is past the limits."""
        if not 0 < gap_seconds < min(MAX_GAP_SECONDS, MAX_TOTAL_GAP_SECONDS - self.total_gap_seconds):
            return 0.0
        self.total_gap_seconds += gap_seconds
        frame_seconds = frame.samples / frame.sample_rate
        rounded_seconds = round(gap_seconds / frame_seconds) * frame_seconds
        return rounded_seconds if abs(rounded_seconds - gap_seconds) < ROUNDING_SECONDS else gap_seconds

    def report_hole(self, gap_seconds: float) -> None:
        """Report a hole at the current position."""
        cause = f"{gap_seconds:.3f} s of audio are missing" if gap_seconds else "the data is corrupt"
        self.reporter.report_damage(DAMAGED, f"{cause} at {self.seconds:.2f} s")

    def place_by_size(self, part: Part) -> Iterator[TimedFrame]:
        """Replace lost bytes by as many frames as they held at the mean packet size, which is exact at a fixed rate."""
        byte_count, frame_count = 0, 0
        for frame, packet, lost_bytes in part.decode_frames():
            byte_count, frame_count, gap_seconds = byte_count + (packet.size if packet else 0), frame_count + 1, 0.0
            if lost_bytes is not None:
                lost_frame_count = round(lost_bytes * frame_count / max(byte_count, 1))
                gap_seconds = self.limit_gap(lost_frame_count * frame.samples / frame.sample_rate, frame)
                self.report_hole(gap_seconds)
            yield TimedFrame(frame, packet, gap_seconds)

    def place_by_timestamp(self, part: Part) -> Iterator[TimedFrame]:
        """Fill each lasting jump in the timestamps. Drift is no damage, and is filled only to follow a picture."""
        container, stream = part.container, part.stream
        key = container.format.name, stream.codec_context.codec.canonical_name
        min_gap_seconds, stated_seconds = MIN_EXACT_GAP_SECONDS.get(key, MIN_GAP_SECONDS), part.get_stated_seconds()
        has_picture = any(not video.disposition & video.disposition.attached_pic for video in container.streams.video)
        # The FLAC demuxer skips damaged blocks, also the first one.
        expected_lead = 0.0 if container.format.name == "flac" and stated_seconds else None
        previous_lead = 0.0
        for (frame, packet, lost_bytes), lead, window in measure_leads(part):
            if expected_lead is None:
                is_start_lost = lost_bytes is not None and stream.start_time is not None
                expected_lead = previous_lead = stream.start_time * float(stream.time_base) if is_start_lost else lead
            threshold = min_gap_seconds if lost_bytes is None else min(ROUNDING_SECONDS, min_gap_seconds)
            is_hole, gap_seconds, has_new_clock = lost_bytes is not None, 0.0, False
            if abs(lead - expected_lead) > threshold:
                leads = [lead, *(later_lead for _, later_lead in window)]
                if min(leads) - expected_lead > threshold:
                    is_confirmed = any(abs(later_lead - lead) < ROUNDING_SECONDS for later_lead in leads[1:])
                    jump_seconds = (lead if is_confirmed else min(leads)) - expected_lead
                    is_hole |= threshold < lead - previous_lead < MAX_GAP_SECONDS
                    if (is_hole or has_picture) and jump_seconds < (stated_seconds or MAX_GAP_SECONDS):
                        gap_seconds = self.limit_gap(jump_seconds, frame)
                    expected_lead += gap_seconds or jump_seconds
                elif expected_lead - max(leads) > min_gap_seconds:
                    expected_lead, has_new_clock = lead, previous_lead - lead > min_gap_seconds
            if is_hole:
                self.report_hole(gap_seconds)
            previous_lead = lead
            yield TimedFrame(frame, packet, gap_seconds, has_new_clock)


def measure_leads(part: Part) -> Iterator[tuple[DecodedFrame, float, deque[tuple[DecodedFrame, float]]]]:
    """Yield each frame, by how many seconds its timestamp exceeds the audio before it, and the same for the next."""
    window: deque[tuple[DecodedFrame, float]] = deque()
    time_base, seconds, lead = float(part.stream.time_base), 0.0, 0.0
    for decoded in itertools.chain(part.decode_frames(), [None] * LOOKAHEAD_FRAME_COUNT):
        if decoded is not None:
            frame = decoded.frame
            lead = lead if (pts := frame.pts) is None else pts * time_base - seconds
            seconds += frame.samples / frame.sample_rate
            window.append((decoded, lead))
        if window and (decoded is None or len(window) > LOOKAHEAD_FRAME_COUNT):
            yield *window.popleft(), window

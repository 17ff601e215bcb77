import asyncio

import numpy as np
import pytest
from livekit import rtc

from dse_sb import Enhancer
from dse_sb.errors import ModelError
from dse_sb.integrations.livekit import DenoisingProcessor
from tests.integrations.helpers import check_enhancement, create_pair, read_example


def split_frames(samples, sample_rate, frame_count=20):
    parts = np.split(samples, frame_count)
    return [rtc.AudioFrame(part.tobytes(), sample_rate, part.shape[1], len(part)) for part in parts]


def join_frames(frames):
    return np.concatenate([np.array(frame.data).reshape(-1, frame.num_channels) for frame in frames])


async def receive_track(processor, noisy, sample_rate):
    """Play `noisy` into a local track, and return what a plain stream and a stream with `processor` receive."""
    source = rtc.AudioSource(sample_rate, 1, queue_size_ms=0)
    track = rtc.LocalAudioTrack.create_audio_track("microphone", source)
    streams = [rtc.AudioStream(track, sample_rate=sample_rate, noise_cancellation=item) for item in (None, processor)]
    async with asyncio.timeout(30):
        for frame in split_frames(noisy, sample_rate, 100):
            await source.capture_frame(frame)
            await asyncio.sleep(0.01)
        received = [join_frames([(await anext(stream)).frame for _ in range(100)]) for stream in streams]
    latency_samples = processor.stream.latency_samples
    for resource in (*streams, source):
        await resource.aclose()
    return *received, latency_samples


def test_audio_stream_of_a_track_is_enhanced():
    noisy, clean = create_pair(48000)
    plain, enhanced, latency_samples = asyncio.run(receive_track(DenoisingProcessor(), noisy, 48000))
    check_enhancement(enhanced, plain, clean, 48000, latency_samples)


def test_documented_example_configures_an_agent():
    pytest.importorskip("livekit.agents", reason="it pins livekit; .ci/check-runtime installs it")
    namespace = {}
    exec(read_example("LiveKit"), namespace)
    assert isinstance(namespace["options"].get_audio_input_options().noise_cancellation, DenoisingProcessor)


def test_change_of_format_starts_a_new_stream():
    processor = DenoisingProcessor()
    for sample_rate, channel_count in [(24000, 1), (48000, 1), (48000, 2)]:
        noisy, clean = create_pair(sample_rate, channel_count)
        frames = [processor._process(frame) for frame in split_frames(noisy, sample_rate)]
        assert {(frame.sample_rate, frame.duration) for frame in frames} == {(sample_rate, 0.05)}
        check_enhancement(join_frames(frames), noisy, clean, sample_rate, processor.stream.latency_samples)


def toggle_enabled(processor):
    processor.enabled = False
    frame = rtc.AudioFrame.create(16000, 1, 160)
    assert processor._process(frame) is frame
    processor.enabled = True


def change_participant(processor):
    processor._on_stream_info_updated(room_name="room", participant_identity="second", publication_sid="track")


@pytest.mark.parametrize("interrupt_stream", [toggle_enabled, change_participant, DenoisingProcessor._close])
def test_earlier_audio_is_not_replayed(interrupt_stream):
    processor = DenoisingProcessor(Enhancer.from_pretrained(max_attenuation_db=0))
    assert any(processor._process(split_frames(create_pair(16000)[0], 16000, 1)[0]).data)
    interrupt_stream(processor)
    assert not any(processor._process(rtc.AudioFrame.create(16000, 1, 1600)).data)


def test_frame_keeps_its_userdata_and_ignores_spare_capacity():
    noisy, clean = create_pair(16000)
    processor, userdata = DenoisingProcessor(), {"source": "test"}
    frames = [
        processor._process(rtc.AudioFrame(part.tobytes() + bytes(64), 16000, 1, len(part), userdata=userdata))
        for part in np.split(noisy, 50)
    ]
    assert frames[0].userdata == userdata
    check_enhancement(join_frames(frames), noisy, clean, 16000, processor.stream.latency_samples)


def test_offline_model_is_refused_before_the_call():
    with pytest.raises(ModelError, match="offline"):
        DenoisingProcessor(Enhancer.from_pretrained("studio"))

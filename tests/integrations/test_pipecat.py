import asyncio

import numpy as np
import pytest

pytest.importorskip("pipecat", reason="Pipecat holds other packages back; .ci/check-runtime installs it")

from pipecat.frames.frames import FilterEnableFrame, FilterUpdateSettingsFrame, InputAudioRawFrame
from pipecat.tests.utils import SleepFrame, run_test
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams

from dse_sb import Enhancer
from dse_sb.errors import ModelError, SettingError
from dse_sb.integrations.pipecat import DenoisingFilter
from tests.integrations.helpers import check_enhancement, create_pair, delay_samples, read_example


class ReadyTransport(BaseInputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def stop(self, frame):
        await self._audio_in_queue.join()
        await super().stop(frame)


def run_pipeline(params, noisy, control_frames=()):
    frames = [
        InputAudioRawFrame(part.tobytes(), params.audio_in_sample_rate, noisy.shape[1]) for part in np.split(noisy, 50)
    ]
    # Audio frames have priority over control frames, so they follow after a pause.
    frames_to_send = [*control_frames, SleepFrame(0.2), *frames]
    received, _ = asyncio.run(run_test(ReadyTransport(params), frames_to_send=frames_to_send, start_timeout=30))
    audio = [frame.audio for frame in received if isinstance(frame, InputAudioRawFrame)]
    assert [(type(part), len(part)) for part in audio] == [(bytes, noisy.nbytes // 50)] * 50
    return np.frombuffer(b"".join(audio), np.int16).reshape(noisy.shape)


def create_params(audio_filter, sample_rate=16000, channel_count=1):
    return TransportParams(
        audio_in_enabled=True,
        audio_in_filter=audio_filter,
        audio_in_sample_rate=sample_rate,
        audio_in_channels=channel_count,
    )


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(8000, 1), (24000, 1), (48000, 2)])
def test_transport_enhances_each_frame(sample_rate, channel_count):
    audio_filter, (noisy, clean) = DenoisingFilter(channel_count=channel_count), create_pair(sample_rate, channel_count)
    output = run_pipeline(create_params(audio_filter, sample_rate, channel_count), noisy)
    check_enhancement(output, noisy, clean, sample_rate, audio_filter.stream.latency_samples)


def test_documented_example_serves_consecutive_calls():
    namespace, (noisy, clean) = {}, create_pair(16000)
    exec(read_example("Pipecat"), namespace)
    params = namespace["params"]
    params.audio_in_sample_rate = 16000
    for _ in range(2):
        output = run_pipeline(params, noisy)
        check_enhancement(output, noisy, clean, 16000, params.audio_in_filter.stream.latency_samples)


@pytest.mark.parametrize(
    ("control_frames", "max_attenuation_db"),
    [
        ([FilterEnableFrame(False)], 0),
        ([FilterEnableFrame(False), FilterEnableFrame(True)], 20),
        ([FilterUpdateSettingsFrame({"max_attenuation_db": 6})], 6),
        ([FilterEnableFrame(False), FilterUpdateSettingsFrame({"max_attenuation_db": 6})], 0),
        ([FilterEnableFrame(False), FilterUpdateSettingsFrame({"max_attenuation_db": 6}), FilterEnableFrame(True)], 6),
    ],
)
def test_control_frames_set_the_attenuation(control_frames, max_attenuation_db):
    audio_filter, (noisy, _) = DenoisingFilter(Enhancer.from_pretrained(max_attenuation_db=20)), create_pair(16000)
    output = run_pipeline(create_params(audio_filter), noisy, control_frames)
    expected = Enhancer.from_pretrained(max_attenuation_db=max_attenuation_db).enhance_waveform(noisy, 16000)
    np.testing.assert_allclose(
        output[4000:], delay_samples(expected, audio_filter.stream.latency_samples)[4000:], atol=4
    )


def test_settings_frame_sets_dereverberation():
    audio_filter, (noisy, _) = DenoisingFilter(), create_pair(16000)
    output = run_pipeline(create_params(audio_filter), noisy, [FilterUpdateSettingsFrame({"dereverb": 1.0})])
    expected = Enhancer.from_pretrained(dereverb=1.0).enhance_waveform(noisy, 16000)
    assert audio_filter.stream.dereverb == 1
    np.testing.assert_allclose(output, delay_samples(expected, audio_filter.stream.latency_samples), atol=4)


@pytest.mark.parametrize("settings", [{"attenuation": 6}, {"max_attenuation_db": -6}, {"dereverb": 2}])
def test_invalid_setting_is_refused(settings):
    audio_filter = DenoisingFilter(Enhancer.from_pretrained(max_attenuation_db=20))
    asyncio.run(audio_filter.start(16000))
    with pytest.raises(SettingError, match=next(iter(settings))):
        asyncio.run(audio_filter.process_frame(FilterUpdateSettingsFrame(settings)))
    assert audio_filter.stream.max_attenuation_db == 20


def test_model_name_is_refused():
    with pytest.raises(ModelError, match="from_pretrained"):
        DenoisingFilter("live")

import base64
import html
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from PIL import Image

from dse_sb.evaluation.metrics import select_metrics
from dse_sb.evaluation.recordings import RecordingVersions
from dse_sb.evaluation.run import evaluate_recordings
from tests.evaluation.helpers import SAMPLE_RATE, add_noise, read_speech

MARKUP = "<b id=markup>é & {{ 1 }}\"'"
HISTORY = [
    {"epoch": 0, "train_loss": None, "valid_loss": 0.9, "valid_si_sdr": 5.0, "valid_pesq": 1.5},
    {"epoch": 1, "train_loss": 0.7, "valid_loss": 0.6, "valid_si_sdr": 9.0, "lr": 0.001},
]
# The report allows no script, so a second page inspects it in a frame.
INSPECTION_PAGE = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function inspectReport(page) {
  const select = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    durations: select("audio").map(audio => audio.duration),
    imageWidths: select("img").map(image => image.naturalWidth),
    sources: select("[src], [href]").map(element => (element.src || element.href).split(":")[0]),
    names: select(".name").map(element => element.textContent),
    markupCount: select("#markup").length,
    firstHeading: select("h2")[0].textContent,
    damage: select(".damage").map(box => [box.offsetLeft, box.offsetWidth].map(x => x / box.parentNode.offsetWidth)),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
  });
}
</script><iframe src="report.html" width="700" height="5000" onload="inspectReport(this.contentDocument)"></iframe>"""


def render_recordings(directory, recordings, metrics=("si_sdr",), history=()):
    names = [recording.name for recording in recordings]
    summary = evaluate_recordings(
        lambda index, _: recordings[index], names, directory, select_metrics(metrics), history=history
    )
    return (directory / "report.html").read_text("utf-8"), summary


def create_recording(clean, noisy, enhanced):
    return RecordingVersions.from_arrays("a", {"clean": clean, "noisy": noisy, "enhanced": enhanced}, SAMPLE_RATE)


def extract_media(page, media_type):
    return [io.BytesIO(base64.b64decode(text)) for text in re.findall(f'data:{media_type};base64,([^"]+)', page)]


def run_chromium(directory, *arguments):
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={directory / 'profile'}"]
    return subprocess.run(["chromium", *options, *arguments], capture_output=True, check=True, timeout=180).stdout


def test_spectrograms_share_one_scale_and_audio_shares_one_gain(tmp_path):
    tone = 2 * np.sin(2 * np.pi * 2000 * np.arange(SAMPLE_RATE, dtype=float) / SAMPLE_RATE)[:, None]
    page, _ = render_recordings(tmp_path, [create_recording(tone / 100, tone, tone / 10)])
    columns = [np.array(Image.open(file))[::-1, 60] for file in extract_media(page, "image/png")]
    assert [column.argmax() for column in columns] == [2000 * 512 // SAMPLE_RATE] * 3
    assert np.diff([int(column.max()) for column in columns]) == pytest.approx([-255 * 20 / 80] * 2, abs=1)
    peaks = [soundfile.read(file)[0].max() for file in extract_media(page, "audio/wav")]
    assert peaks == pytest.approx([1, 0.1, 0.01], abs=1e-3)


def test_a_long_file_is_represented_by_its_loudest_excerpt(tmp_path):
    clean = np.pad(read_speech(), (30 * SAMPLE_RATE, 10 * SAMPLE_RATE))[:, None]
    page, _ = render_recordings(tmp_path, [create_recording(clean, clean, clean)])
    excerpt = soundfile.read(extract_media(page, "audio/wav")[-1])[0]
    assert len(excerpt) == 15 * SAMPLE_RATE
    assert np.sum(excerpt**2) == pytest.approx(np.sum(clean**2), rel=1e-2)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_works_in_chromium(tmp_path):
    recordings = []
    for index in range(3):
        clean = read_speech(index)
        # Silent, muted from the middle, and intact.
        arrays = {
            "clean": clean,
            "noisy": add_noise(clean, 5),
            MARKUP: add_noise(clean, 15) * (np.arange(40000) < 20000 * index),
        }
        recordings.append(
            RecordingVersions.from_arrays(f"{MARKUP}{index}.wav", arrays, SAMPLE_RATE, snr_db=5.0, noise_type=MARKUP)
        )
    _, summary = render_recordings(tmp_path, recordings, ["stoi", "speech_loss"], HISTORY)
    (tmp_path / "inspect.html").write_text(INSPECTION_PAGE)

    dom = run_chromium(tmp_path, "--allow-file-access-from-files", "--dump-dom", (tmp_path / "inspect.html").as_uri())
    state = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom.decode())[1]))
    assert state["durations"] == pytest.approx([2.5] * 9)
    assert [width > 100 for width in state["imageWidths"]] == [True] * 10
    assert set(state["sources"]) == {"data"}
    assert state["names"] == [recording.name for recording in recordings]
    assert state["firstHeading"] == "Files that got worse: 2"
    assert state["damage"][1] == pytest.approx([0.5, 0.5], abs=0.15)
    assert state["markupCount"] == state["overflow"] == 0
    assert f"{summary['enhanced']['stoi']:.3f}" in state["text"]
    assert "the signal is silent" in state["text"]

    screenshot_path = tmp_path / "report.png"
    url = (tmp_path / "report.html").as_uri()
    run_chromium(tmp_path, "--window-size=1280,2400", f"--screenshot={screenshot_path}", url)
    saturation = np.array(Image.open(screenshot_path).convert("HSV"))[..., 1]
    assert (saturation > 100).mean() > 0.1, "the spectrograms are not painted"

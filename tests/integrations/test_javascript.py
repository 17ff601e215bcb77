import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dse_sb import Enhancer, cli
from tests.integrations.helpers import create_pair, measure_snr_db, read_example

DIRECTORY = Path(__file__).parent


@pytest.mark.skipif(not (DIRECTORY / "node_modules").is_dir(), reason="run `npm install` in tests/integrations")
def test_documented_module_agrees_with_python(tmp_path):
    assert cli.main(["export", "--sample-rate", "48000", "-o", str(tmp_path / "denoiser.onnx")]) == 0
    (tmp_path / "denoiser.js").write_text(read_example("JavaScript"))
    (tmp_path / "node_modules").symlink_to(DIRECTORY / "node_modules")
    for name in ("package.json", "run_denoiser.js"):
        shutil.copy(DIRECTORY / name, tmp_path)
    noisy, clean = (samples[:, 0].astype(np.float32) / 32768 for samples in create_pair(48000))
    noisy.tofile(tmp_path / "noisy.f32")
    subprocess.run(["node", "run_denoiser.js"], cwd=tmp_path, check=True, timeout=300)
    enhanced = np.fromfile(tmp_path / "enhanced.f32", np.float32)
    np.testing.assert_allclose(enhanced, Enhancer.from_pretrained().enhance_waveform(noisy, 48000), atol=1e-4)
    assert measure_snr_db(enhanced, clean) > measure_snr_db(noisy, clean) + 3

"""The time from launch to exit of commands that do almost no work."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Case, Context, run_python

SPEECHBRAIN_HELP_SCRIPT = "import speechbrain; speechbrain.parse_arguments(['--help'])"
FIRST_FRAME_SCRIPT = """from dse_sb import Enhancer
Enhancer.from_pretrained().create_stream(16000).process_frame(bytes(640))"""


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the cases, which do not depend on the scale and are timed only at scale 1."""
    if context.scale > 1:
        return
    run_baseline = partial(run_python, "-c", SPEECHBRAIN_HELP_SCRIPT)
    for arguments in (["--help"], ["train", "dae_logmel", "--help"]):
        run = partial(run_python, "-m", "dse_sb", *arguments)
        yield Case(" ".join(["dse-sb", *arguments]), run, "a SpeechBrain recipe's --help", run_baseline)
    yield Case(
        "Enhancer.from_pretrained to the first frame",
        partial(run_python, "-c", FIRST_FRAME_SCRIPT),
        "import of WaveformEnhancement",
        partial(run_python, "-c", "from speechbrain.inference.enhancement import WaveformEnhancement"),
    )

"""Features, noise, datasets and the training pipeline."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dse_sb.data.err import EntryPointError as EntryPointError
    from dse_sb.data.features import *  # noqa: F403
    from dse_sb.data.librispeech import LibriSpeechDataset as LibriSpeechDataset
    from dse_sb.data.noise import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Late imports keep this package's other modules free of torch and pandas. A lowercase name is a submodule.
    if name[0].isupper() or name == "add_noise_snr":
        for module_name in ("err", "noise", "features", "librispeech"):
            module = importlib.import_module(f"{__name__}.{module_name}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

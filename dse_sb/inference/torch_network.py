"""A network on torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from dse_sb.errors import SettingError
from dse_sb.inference.network import Runner
from dse_sb.models.denoiser import Denoiser


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch's operators on the calling thread only. Channels and files are what runs in parallel."""
    if (thread_count := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


class TorchNetwork:
    """The model of `denoiser` alone if `is_spectral`, and otherwise its `process_blocks`, on `device`."""

    def __init__(self, denoiser: Denoiser, is_spectral: bool, device: str = "cpu") -> None:
        try:
            self.denoiser, self.device = denoiser.to(device), device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise SettingError(f"device {device!r} is not available: {str(error).splitlines()[0]}") from error
        self.item_shape: tuple[int, ...] = tuple(denoiser.extractor.sample_shape) if is_spectral else ()
        self.function: Callable[..., tuple[Tensor, ...]] = (
            denoiser.enhance_features if is_spectral else denoiser.process_blocks
        )
        self.create_state = denoiser.create_model_state if is_spectral else denoiser.create_state

    def create_runner(self) -> Runner:
        """Return a runner with the initial state."""
        state = list(self.create_state(1))

        def run_network(values: np.ndarray) -> np.ndarray:
            with use_single_thread(), torch.inference_mode():
                output, *state[:] = self.function(torch.from_numpy(values.copy()).to(self.device), *state)
                return output.cpu().numpy()

        return run_network

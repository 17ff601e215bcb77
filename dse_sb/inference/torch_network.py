"""A network on torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.errors import SettingError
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
    """The model of `denoiser` alone on frames of `bin_count` bins, or its `process_blocks` if that is None."""

    def __init__(self, denoiser: Denoiser, bin_count: int | None = None, device: str = "cpu") -> None:
        try:
            self.denoiser, self.bin_count, self.device = denoiser.to(device), bin_count, device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise SettingError(f"device {device!r} is not available: {str(error).splitlines()[0]}") from error
        self.function: Callable[..., Sequence[Tensor]] = (
            denoiser.enhance_features if bin_count else denoiser.process_blocks
        )
        self.create_state: Callable[[int], Sequence[Tensor]] = (
            denoiser.create_model_state if bin_count else denoiser.create_state
        )

    def get_state_indices(self) -> dict[str, int]:
        """Return the model's `state_indices` as indices into this network's state, which ends with the model's."""
        offset = len(self.create_state(1)) - len(self.denoiser.create_model_state(1))
        return {name: offset + index for name, index in getattr(self.denoiser.model, "state_indices", {}).items()}

    def create_runner(self) -> TorchRunner:
        """Return a runner with the initial state."""
        return TorchRunner(self)

    def run_batch(self, runners: Sequence[TorchRunner], values: np.ndarray) -> np.ndarray:
        """Give each row of `values` to its runner, in one call."""
        with use_single_thread(), torch.inference_mode():
            inputs = torch.from_numpy(values.astype(np.complex64 if self.bin_count else np.float32)).to(self.device)
            state = runners[0].state
            if self.bin_count:
                inputs = F.pad(torch.view_as_real(inputs).mT, (0, self.bin_count - values.shape[2]))
            if len(runners) > 1:
                state = [torch.cat(parts, 1) for parts in zip(*(runner.state for runner in runners), strict=True)]
            output, *state = self.function(inputs, *state)
            parts = [tensor.chunk(len(runners), 1) if len(runners) > 1 else [tensor] for tensor in state]
            for index, runner in enumerate(runners):
                runner.state = [part[index] for part in parts]
            if self.bin_count:
                output = torch.complex(*output[..., : values.shape[2]].unbind(2))
            return output.contiguous().cpu().numpy()


class TorchRunner:
    """The state of one channel."""

    def __init__(self, network: TorchNetwork) -> None:
        self.network, self.state = network, list(network.create_state(1))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map the next `values`, a batch of 1, to a new array of the same shape and type."""
        return self.network.run_batch((self,), values)

    def get_state_value(self, index: int) -> float:
        """Return the one element of the model's state tensor `index`."""
        return self.state[index].item()

    def set_state_value(self, index: int, value: float) -> None:
        """Overwrite the one element of the model's state tensor `index`."""
        self.state[index] = torch.full_like(self.state[index], value)

"""The training device: its selection, its precision, its allocator and CUDA graphs."""

import ctypes
import hashlib
import logging
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from speechbrain.utils.distributed import get_local_rank

from dse_sb.data.batches import Batch
from dse_sb.errors import SettingError
from dse_sb.processes import read_rank

logger = logging.getLogger(__name__)

GRAPH_WARMUP_CALL_COUNT = 3
M_TRIM_THRESHOLD, M_MMAP_MAX, RETAINED_BYTES = -1, -4, 2**30


def select_device(setting: str) -> str:
    """Resolve the `device` key to "cpu" or "cuda:N". Under `torchrun`, N is the local rank."""
    if setting == "cpu" or (setting == "auto" and not torch.cuda.is_available()):
        return "cpu"
    index_text, local_rank = setting.partition(":")[2], get_local_rank()
    if index_text and read_rank().local_world_size > 1:
        raise SettingError(f"device is {setting}, but each process needs its own GPU: use cuda or auto")
    index = int(index_text or local_rank or 0)
    if index >= torch.cuda.device_count():
        raise SettingError(f"device: cuda:{index} does not exist; the GPU count is {torch.cuda.device_count()}")
    return f"cuda:{index}"


def select_backend(device: str) -> str:
    """Return the communication backend for `device`."""
    return "gloo" if device == "cpu" else "nccl"


def has_cpu_bfloat16() -> bool:
    """Return whether an LSTM runs under autocast on this CPU, which needs bfloat16 instructions."""
    try:
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", torch.bfloat16):
            torch.nn.LSTM(1, 1)(torch.zeros(1, 1, 1))
    except RuntimeError:
        return False
    return True


def create_run_options(hparams: Mapping[str, Any]) -> dict[str, Any]:
    """Return the run options of `speechbrain.Brain` that differ from the keys of the same name in `hparams`."""
    device, precision = select_device(hparams["device"]), hparams["precision"]
    if device == "cpu" and precision in ("fp16", "tf32"):
        raise SettingError(f"precision {precision} needs a GPU; on a CPU use fp32 or bf16")
    if device == "cpu" and precision == "bf16" and not has_cpu_bfloat16():
        logger.warning("This CPU has no bfloat16 instructions, so the model trains in fp32.")
        precision = "fp32"
    precision = "fp32" if precision == "tf32" else precision
    return {"device": device, "precision": precision, "distributed_backend": select_backend(device)}


def seed_generators(text: str, device: str) -> None:
    """Seed torch on the CPU and on `device` with a hash of `text`."""
    seed = int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
    # torch.manual_seed is slow: it formats a stack trace for each uninitialized backend.
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        torch.cuda.manual_seed(seed)


def set_tf32(is_allowed: bool) -> None:
    """Allow or forbid TensorFloat-32, which has 10 bits of mantissa. Importing SpeechBrain allows it everywhere."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_allowed


@contextmanager
def allow_tf32(is_allowed: bool) -> Iterator[None]:
    """Allow TensorFloat-32 for the duration of the block, if `is_allowed`."""
    if not is_allowed:
        yield
        return
    set_tf32(True)
    try:
        yield
    finally:
        set_tf32(False)


def retain_freed_memory() -> None:
    """Make glibc reuse freed blocks of any size, for the rest of the process. See mallopt(3).

    It otherwise maps each large block anew, such as an LSTM's workspace, with page faults in every step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, RETAINED_BYTES)


class GraphedFunction:
    """Runs `function` eagerly for a few calls, then replays it as a CUDA graph.

    It takes no argument or a `Batch`, whose keys and shapes must not change.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.call_count = function, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, *batches: Batch) -> Any:
        """Return the function's result, which the next call overwrites."""
        self.call_count += 1
        if self.call_count <= GRAPH_WARMUP_CALL_COUNT:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.function(*batches)
            self.stream.synchronize()
            return result
        if self.call_count == GRAPH_WARMUP_CALL_COUNT + 1:
            self.batches = [Batch({key: tensor.clone() for key, tensor in batch.items()}) for batch in batches]
            # "thread_local" lets the data loader's thread pin memory during the capture.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.function(*map(Batch, self.batches))
        for static_batch, batch in zip(self.batches, batches, strict=True):
            for key, tensor in static_batch.items():
                tensor.copy_(batch[key])
        self.graph.replay()
        return self.result

"""Keeps glibc's allocator from returning every freed batch to the operating system. See mallopt(3)."""

import ctypes
import platform

import numpy as np

# Just under the 32 MiB at which glibc stops adapting its thresholds.
BLOCK_BYTES = 31 * 2**20
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
RETAINED_BYTES = 2**30


def retain_freed_memory() -> None:
    """Allocate and free one large block, after which glibc reuses freed blocks up to that size.

    Each intermediate tensor is otherwise mapped anew, and page faults take three quarters of an STFT's time. The
    block is never written, so it takes no memory, and other allocators are unaffected.
    """
    np.empty(BLOCK_BYTES, np.uint8)


def retain_large_blocks() -> None:
    """Make glibc reuse freed blocks of any size, for the rest of the process, which must be a training process.

    It otherwise maps each block over 32 MiB anew, such as an LSTM's workspace, with page faults in every step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, RETAINED_BYTES)

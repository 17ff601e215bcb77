"""Keeps the C allocator from returning every freed batch to the operating system."""

import numpy as np

# Just under the 32 MiB at which glibc stops adapting its thresholds; see M_MMAP_THRESHOLD in mallopt(3).
BLOCK_BYTES = 31 * 2**20


def retain_freed_memory() -> None:
    """Allocate and free one large block, after which glibc reuses freed blocks up to that size.

    Each intermediate tensor is otherwise mapped anew, and page faults take three quarters of an STFT's time. The
    block is never written, so it takes no memory, and other allocators are unaffected.
    """
    np.empty(BLOCK_BYTES, np.uint8)

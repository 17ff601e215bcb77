"""The C allocator's settings in a training process."""

import ctypes
import platform

# From glibc's malloc.h; see mallopt(3).
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
RETAINED_BYTES = 2**30


def retain_large_blocks() -> None:
    """Make glibc reuse freed blocks of any size, for the rest of the process. Other C libraries are left alone.

    It otherwise maps each block over 32 MiB anew, such as an LSTM's workspace, with page faults in every step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, RETAINED_BYTES)

"""The one setting of the C library that training changes."""

import ctypes
import functools
import os
import platform

# The numbers of two of mallopt's settings, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

LARGEST_KEPT = 30 * 2**20  # bytes; glibc allows up to 32 MB


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc keep freed tensors' memory for the next ones, from now on in this process.

    By default it hands large blocks back to the system, which must then clear their pages again
    for every minibatch. That makes training on images take about 40% longer. A user's own
    `MALLOC_..._THRESHOLD_` settings are left alone.
    """
    is_set = "MALLOC_TRIM_THRESHOLD_" in os.environ or "MALLOC_MMAP_THRESHOLD_" in os.environ
    if is_set or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_KEPT)

"""malloc tuning for large image buffers."""

import ctypes
import platform

# Parameter numbers of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def reuse_freed_memory() -> None:
    """Make glibc retain freed memory for the next frame. Page faults on new memory cost more than writing it.

    It affects the whole process, so the nodes and the command line call it and `Pipeline` does not.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # glibc's maximum, which covers a 4K depth map.
        mallopt(M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(M_ARENA_MAX, 1)  # Other threads' arenas would unmap their memory in blocks of 64 MB regardless.

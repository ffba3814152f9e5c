"""Keeping large activations from paying for page faults at every step."""

import numpy as np

_LARGEST_REUSED = 32 * 2**20
"""glibc's ceiling for its sliding threshold."""


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, where it would hand them back to the system and fault them in again.

    It does so by itself for blocks up to the size of the largest that was freed, so freeing one is enough. The
    block is never touched and costs nothing, under any allocator.
    """
    np.empty(_LARGEST_REUSED - 2**16, np.uint8)

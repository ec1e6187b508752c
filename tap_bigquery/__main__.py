"""The taps' entry points. They tune the whole process, which a program that imports a tap would not want."""

import ctypes
import gc
import os
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tap() -> None:
    tune_process()
    from tap_bigquery.tap import TapBigQuery

    TapBigQuery.cli()


def file_tap() -> None:
    tune_process()
    from tap_bigquery.files.file_tap import TapFiles

    TapFiles.cli()


def tune_process() -> None:
    gc.disable()  # until the sync: imports and a large catalog make millions of objects, and no garbage
    # NumPy would start a thread for each core, and each would spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if platform.libc_ver()[0] != "glibc":
        return
    # Each batch reuses the last one's memory, whichever thread had it, instead of faulting in new pages.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_ARENA_MAX, 1)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    if platform.machine() == "x86_64":  # where pyarrow's wheels have it
        # With batches passing between threads, Arrow's default allocator keeps a third more memory.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")


if __name__ == "__main__":
    tap()

"""The tricks that speed a CPU up, and where each applies. docs/performance.md gives the gain of each, measured alone.

`COD_JAX_WITHOUT=winograd,gc` switches tricks off by name. This module imports nothing slow.
"""

import atexit
import functools
import gc
import glob
import os
import sys
from typing import Any

HUGE_PAGES = "glibc.malloc.hugetlb=1"

_RESTARTED = "COD_JAX_RESTARTED"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def uses(trick: str) -> bool:
    return trick not in os.environ.get("COD_JAX_WITHOUT", "").split(",")


def has_nvidia_gpu() -> bool:
    """Whether the machine has one that the user has not ruled out. JAX may be unable to use it."""
    is_ruled_out = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or _wants_cpu()
    return not is_ruled_out and bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.so*"))


def _wants_cpu() -> bool:
    return os.environ.get("JAX_PLATFORMS", "").startswith("cpu")


def _is_cpu_host() -> bool:
    """Known before JAX starts. The device files are those of TPUs, and of AMD's GPUs."""
    has_other = any(map(glob.glob, ("/dev/accel[0-9]*", "/dev/vfio/[0-9]*", "/dev/kfd")))
    return _wants_cpu() or not (has_nvidia_gpu() or has_other)


def restart_with_huge_pages() -> None:
    """glibc takes them only from the environment that a process starts with.

    A CPU step's buffers are gigabytes, and in pages of 4 KiB much of the step goes to page faults.
    """
    program = [os.path.basename(word) for word in sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]
    is_ours = program in (["cod"], ["-m", "cod_jax"])  # Not a debugger, notebook or script, which would start over.
    # The marker ends the loop where the system drops GLIBC_TUNABLES, as it does for a privileged Python.
    is_first = not {"GLIBC_TUNABLES", _RESTARTED} & os.environ.keys()
    if sys.platform == "linux" and is_ours and is_first and uses("huge_pages") and _is_cpu_host():
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": HUGE_PAGES, _RESTARTED: "1"})


def collect_garbage_rarely() -> None:
    """Importing and tracing make many objects that stay. Searching them for garbage, now and at exit, is slow."""
    if uses("gc"):
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)


def _glibc() -> Any:
    """The C library, if it is glibc and the CPU does the work."""
    import ctypes
    import platform

    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and _is_cpu_host() else None


def keep_freed_memory(despite_huge_pages: bool = False) -> None:
    """Has glibc reuse large blocks, and not map and zero each step's anew. With huge pages, training gains little.

    Blocks of 2 GiB or more still go back to the system: kept, they fragment the heap to a multiple of their size.
    """
    gains = despite_huge_pages or HUGE_PAGES not in os.environ.get("GLIBC_TUNABLES", "")
    if uses("allocator") and gains and (libc := _glibc()):
        libc.mallopt(_M_ARENA_MAX, 1)  # glibc ignores this one if many threads have already run.
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        for threshold in (2**25, 2**31 - 1):  # Older versions refuse the second.
            libc.mallopt(_M_MMAP_THRESHOLD, threshold)


def return_freed_memory() -> None:
    """Gives the system back what a compiler has freed. It lies in small pieces, which no step could use."""
    if uses("trim") and (libc := _glibc()):
        libc.malloc_trim(0)


@functools.cache
def reuse_small_blocks() -> None:
    """For scoring: frees one large block, untouched, after which glibc reuses freed blocks up to that size.

    Otherwise it hands each image's temporaries back to the kernel, and takes page faults to get them again.
    """
    if uses("small_blocks"):
        bytes(30 << 20)


@functools.cache
def has_bfloat16_products() -> bool:
    """Whether the CPU has instructions that multiply bfloat16, as AMD's do from Zen 4 on."""
    if sys.platform != "linux" or not uses("bfloat16"):
        return False
    with open("/proc/cpuinfo") as lines:
        return "avx512_bf16" in next((line for line in lines if line.startswith("flags")), "").split()

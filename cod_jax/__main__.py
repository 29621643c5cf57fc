"""The `cod` command, which is also `python -m cod_jax`."""

import gc
import os
import sys

HUGE_PAGES = "glibc.malloc.hugetlb=1"
_RESTARTED = "COD_JAX_RESTARTED"


def start() -> int:
    """Restarts Python with huge pages, which glibc takes only from the environment that a process starts with.

    A CPU step's buffers are gigabytes, and in pages of 4 KiB a quarter of the step goes to page faults.
    """
    # The marker ends the loop where the system drops GLIBC_TUNABLES, as it does for a privileged Python.
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ and _RESTARTED not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": HUGE_PAGES, _RESTARTED: "1"})
    # Importing and tracing make a million objects that stay. Looking for garbage among them takes half a second.
    gc.set_threshold(50_000)
    from cod_jax.cli import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(start())

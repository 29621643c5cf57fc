"""The `cod` command, which is also `python -m cod_jax`."""

import gc
import os
import sys

HUGE_PAGES = "glibc.malloc.hugetlb=1"
_RESTARTED = "COD_JAX_RESTARTED"


def _restart_with_huge_pages() -> None:
    """glibc takes them only from the environment that a process starts with.

    A CPU step's buffers are gigabytes, and in pages of 4 KiB a quarter of the step goes to page faults.
    """
    program = [os.path.basename(word) for word in sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]
    is_ours = program in (["cod"], ["-m", "cod_jax"])  # Not a debugger, notebook or script, which would start over.
    # The marker ends the loop where the system drops GLIBC_TUNABLES, as it does for a privileged Python.
    if sys.platform == "linux" and is_ours and not {"GLIBC_TUNABLES", _RESTARTED} & os.environ.keys():
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": HUGE_PAGES, _RESTARTED: "1"})


def start() -> int:
    """Tunes the process, and runs the command."""
    _restart_with_huge_pages()
    # Importing and tracing make many objects that stay. Searching them for garbage, now and at exit, takes 0.5 s.
    gc.set_threshold(50_000)
    from cod_jax.cli import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(start())

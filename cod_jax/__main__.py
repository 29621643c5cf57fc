"""The `cod` command, which is also `python -m cod_jax`."""

import sys

_RUN_NETWORKS = ("train", "sweep", "predict", "evaluate")


def start() -> int:
    """Tunes the process, if the command gains by it, and runs the command."""
    if sys.argv[1:2] and sys.argv[1] in _RUN_NETWORKS:
        from cod_jax import tuning

        tuning.restart_with_huge_pages()
        tuning.keep_freed_memory()
        tuning.collect_garbage_rarely()
    from cod_jax.cli import main

    return main()


if __name__ == "__main__":
    sys.exit(start())

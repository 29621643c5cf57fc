"""The `cod` command, which is also `python -m cod_jax`."""

import sys

from cod_jax import tuning


def start() -> int:
    """Tunes the process, if the command gains by it, and runs the command."""
    command = "".join(sys.argv[1:2])
    if command in ("train", "sweep"):
        tuning.restart_with_huge_pages()
    if command in ("train", "sweep", "predict", "evaluate", "export"):
        tuning.collect_garbage_rarely()
    if command in ("predict", "evaluate") and tuning.uses("traces"):
        from cod_jax.inference.traces import keep_traces

        keep_traces()
    from cod_jax.cli import main

    return main()


if __name__ == "__main__":
    sys.exit(start())

"""Times predict, evaluate and score as whole processes, by command and from Python, and gives their peak memory.

    python -m benchmarks.commands DATASET [--model=shipped] [--images 1 10 100]

DATASET is a folder dataset. Its pairs are repeated if there are too few. A first call, not counted, fills the caches.
Python's predict returns its masks, and writes no files. No peak reads below this process's own, about 50 MiB.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.memory import peak_bytes
from input_pipeline.datasets import open_datasets

MASKS_FLAG = "--out=../masks"
SCRIPTS = {
    "predict": "for _ in cod_jax.load(model).predict_many(sorted(Path('Imgs').iterdir())): pass",
    "evaluate": "cod_jax.evaluate(cod_jax.load(model), '.')",
    "score": "cod_jax.score('../masks', 'GT')",
}


def measure(arguments: list[str], folder: Path, repeats: int) -> str:
    """The median and range of the seconds that `python ARGUMENTS` takes, and its largest resident size."""
    times, peak = [], 0
    for _ in range(repeats):
        if MASKS_FLAG in arguments:  # Or the command would find its work done.
            shutil.rmtree(folder.parent / "masks", ignore_errors=True)
        with tempfile.TemporaryFile("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            times.append(time.perf_counter() - started)
            if status:
                log.seek(0)
                sys.exit(log.read())
        peak = max(peak, peak_bytes(usage) // 2**20)
    return f"{statistics.median(times):6.2f} s ({min(times):.2f} to {max(times):.2f}), {peak} MiB"


def link_pairs(spec: str, count: int, folder: Path) -> None:
    dataset = open_datasets(spec, "test")[0]
    for index in range(count):
        for part, source in zip(("Imgs", "GT"), dataset.sources(index % len(dataset)), strict=True):
            (folder / part).mkdir(parents=True, exist_ok=True)
            (folder / part / f"{index}{source.suffix}").symlink_to(source.absolute())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--model", default="shipped")
    parser.add_argument("--images", nargs="+", type=int, default=[1, 10, 100])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    model = os.path.abspath(arguments.model) if os.path.exists(arguments.model) else arguments.model
    cod = ["-m", "cod_jax"]
    commands = {
        "predict": [*cod, "predict", "Imgs", MASKS_FLAG, f"--model={model}"],
        "evaluate": [*cod, "evaluate", ".", f"--model={model}"],
        "score": [*cod, "score", "../masks", "GT"],
    }
    print(f"cod --help {measure([*cod, '--help'], Path(), arguments.repeats)}")
    for number, count in enumerate(arguments.images):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "dataset")
            link_pairs(arguments.dataset, count, folder)
            if not number:
                measure(commands["predict"], folder, 1)
            for name, command in commands.items():
                script = ["-c", f"import cod_jax; from pathlib import Path; model = {model!r}\n{SCRIPTS[name]}"]
                by_command, by_script = (measure(way, folder, arguments.repeats) for way in (command, script))
                print(f"{name:8} {count:5} images: command {by_command}; Python {by_script}", flush=True)


if __name__ == "__main__":
    main()

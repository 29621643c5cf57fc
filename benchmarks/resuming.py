"""What a job of many photos costs besides its network: `python -m benchmarks.resuming MODEL FOLDER [COUNT]`.

FOLDER must be new, and gets that many small photos. A job on them is killed half way, finished, and then repeated.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from input_pipeline.synthetic import scene


def timed(name: str, command: list[str], kill_at: Path | None = None) -> None:
    start, process = time.perf_counter(), subprocess.Popen(command)
    if kill_at:
        while not kill_at.exists():
            time.sleep(0.1)
        process.kill()
    usage = os.wait4(process.pid, 0)[2]
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{name}: {seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


def main(model: str, folder: Path, count: int) -> None:
    photos = folder / "photos"
    photos.mkdir(parents=True)
    pictures = [Image.fromarray(scene(0, index)[0]) for index in range(100)]
    for index in range(count):
        pictures[index % 100].save(photos / f"{index:06d}.jpg", comment=str(index))
    command = [sys.executable, "-m", "cod_jax", "predict", str(photos), f"--model={model}"]
    command += [f"--out={folder}/masks", f"--table={folder}/finds.csv"]
    timed("First half", command, folder / "masks" / f"{count // 2:06d}.png")
    timed("Second half", command)
    timed("Nothing to do", command)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 20_000)

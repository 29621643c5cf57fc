"""Times scoring a folder, files read included, beside PySODMetrics' five classic metrics.

    python benchmarks/scoring.py PREDICTIONS MASKS
    python benchmarks/scoring.py --generate=1000x96x128 [--soft]

Needs `pip install pysodmetrics`. It runs as its own example does: one process, and one image after another.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import py_sod_metrics

from cod_jax.metrics import score
from input_pipeline.folders import pair_folders
from input_pipeline.images import write_png
from input_pipeline.parallel import worker_count

Scores = dict[str, float]


def reference_scores(predictions: Path, masks: Path) -> Scores:
    with warnings.catch_warnings(action="ignore"):  # Fmeasure announces its successor.
        names = ("Smeasure", "WeightedFmeasure", "MAE", "Emeasure", "Fmeasure")
        metrics = [getattr(py_sod_metrics, name)() for name in names]
    for _, prediction_file, mask_file in pair_folders(predictions, masks, every_mask=True):
        prediction = np.asarray(cv2.imread(str(prediction_file), cv2.IMREAD_GRAYSCALE))
        mask = np.asarray(cv2.imread(str(mask_file), cv2.IMREAD_GRAYSCALE))
        if mask.max() <= 128:  # Our headline scores leave out empty masks.
            continue
        if prediction.shape != mask.shape:
            prediction = cv2.resize(prediction, mask.shape[::-1])
        for metric in metrics:
            metric.step(prediction, mask)
    results = {name: value for metric in metrics for name, value in metric.get_results().items()}
    scores = {"s_measure": results["sm"], "weighted_f": results["wfm"], "mae": results["mae"]}
    for letter in "ef":
        curve, adaptive = results[f"{letter}m"]["curve"], results[f"{letter}m"]["adp"]
        scores |= {f"mean_{letter}": curve.mean(), f"max_{letter}": curve.max(), f"adaptive_{letter}": adaptive}
    return scores


def command_scores(predictions: Path, masks: Path) -> Scores:
    command = [sys.executable, "-m", "cod_jax", "score", str(predictions), str(masks), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def generate(folder: Path, count: int, height: int, width: int, soft: bool) -> tuple[Path, Path]:
    """Writes blobs, and predictions that roughly find them: sure of the background, or if `soft`, nowhere black."""
    rng = np.random.default_rng(0)

    def noise(cells: int) -> np.ndarray:
        coarse = rng.standard_normal((cells, cells), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    predictions, masks = folder / "predictions", folder / "masks"
    predictions.mkdir()
    masks.mkdir()
    for index in range(count):
        field = noise(4) + 0.15 * noise(24)
        field -= np.quantile(field[::4, ::4], rng.uniform(0.7, 0.97))
        logits = (2 if soft else 25) * (field + 0.15 * noise(12))
        probability = (1 + np.tanh(logits / 2)) / 2
        write_png(predictions / f"{index}.png", np.rint(255 * probability).astype(np.uint8))
        write_png(masks / f"{index}.png", (field > 0) * np.uint8(255))
    return predictions, masks


def timed(scorer: Callable[[Path, Path], Scores], folders: tuple[Path, Path], repeats: int) -> tuple[float, Scores]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        scores = scorer(*folders)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), scores


def compare(folders: tuple[Path, Path], repeats: int) -> None:
    images = score(*folders)["images"]  # Also brings the files into the page cache, for all sides alike.
    reference_seconds, reference = timed(reference_scores, folders, 1)
    print(f"{images} images, {worker_count()} cores; ours is the median of {repeats} runs")
    print(f"{'':26}{'seconds':>9}{'images/s':>10}{'ratio':>8}{'largest difference':>20}")
    print(f"{'PySODMetrics':26}{reference_seconds:9.2f}{images / reference_seconds:10.1f}")
    for name, scorer in (("cod_jax.score", score), ("cod score, with start-up", command_scores)):
        seconds, scores = timed(scorer, folders, repeats)
        difference = np.max([abs(scores[key] - value) for key, value in reference.items()])
        print(f"{name:26}{seconds:9.2f}{images / seconds:10.1f}{reference_seconds / seconds:7.1f}x{difference:20.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="the predictions, then the masks")
    parser.add_argument("--generate", metavar="COUNTxHEIGHTxWIDTH", help="time generated maps instead")
    parser.add_argument("--soft", action="store_true", help="generate unsure predictions, which are our slowest case")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if len(args.folders) != (0 if args.generate else 2):
        parser.error("give two folders, or --generate")
    with tempfile.TemporaryDirectory() as scratch:
        if args.generate:
            count, height, width = map(int, args.generate.split("x"))
            args.folders = generate(Path(scratch), count, height, width, args.soft)
        compare(tuple(args.folders), args.repeats)


if __name__ == "__main__":
    main()

"""Compares every stage of our backbones with timm's and transformers' own models. Needs torch and timm.

    python -m benchmarks.parity [--seeded] [BACKBONE ...]
    python -m benchmarks.parity --write-golden [BACKBONE ...]

The first uses the published weights, or with --seeded random ones of the same names and shapes. The second uses seeded
weights, and rewrites the values with which tests/test_backbones.py repeats the comparison without PyTorch.
DINOv2's reference needs transformers too.
"""

import argparse
import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.numpy import save_file

from benchmarks.seeded import IMAGE_SIZES, backbone_stages, relative_error, sample, seeded_images, seeded_state
from cod_jax.backbones import BACKBONES
from cod_jax.backbones.weights import read_state
from cod_jax.hub import fetch

TOLERANCE = 1e-4
GOLDEN = Path(__file__).parents[1] / "tests" / "golden"
GOLDEN_BACKBONES = ("res2net50", "resnet18", "resnet50", "pvt_v2_b2", "convnext_tiny", "dinov2_small")
PUBLISHED = {name: weights for name in BACKBONES.built_in if (weights := BACKBONES.find(name).weights)}


def timm_model(backbone: str) -> torch.nn.Module | None:
    """With random weights. None if the reference is transformers'."""
    owner, name = PUBLISHED[backbone].split("/")
    return timm.create_model(name).eval() if owner == "timm" else None


def write_seeded_checkpoint(backbone: str, folder: Path) -> dict[str, list[int]]:
    """A checkpoint with the published one's names and shapes, which it returns."""
    if model := timm_model(backbone):
        state = model.state_dict()
    else:
        shutil.copy(fetch(PUBLISHED[backbone], "config.json", ""), folder)
        state = read_state(PUBLISHED[backbone])
    shapes = {name: list(value.shape) for name, value in state.items()}
    save_file(seeded_state(shapes), folder / "model.safetensors", metadata={"format": "pt"})
    return shapes


def dinov2_stages(source: str, x: torch.Tensor) -> list[torch.Tensor]:
    from transformers import Dinov2Model

    from benchmarks.peers.dinov2 import PATCH, stage_tokens

    # Transformers would drop the pixels beyond the last whole patch, where we resize.
    whole_patches = [PATCH * round(side / PATCH) for side in x.shape[2:]]
    x = torch.nn.functional.interpolate(x, whole_patches, mode="bilinear")
    return stage_tokens(Dinov2Model.from_pretrained(source).eval(), x)


@torch.no_grad()
def reference_stages(backbone: str, source: str) -> dict[str, list[np.ndarray]]:
    if model := timm_model(backbone):
        state = read_state(source, BACKBONES.find(backbone).revision)
        model.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
        stages = functools.partial(model.forward_intermediates, indices=4, intermediates_only=True)
    else:
        stages = functools.partial(dinov2_stages, source)
    images = {size: torch.tensor(seeded_images(size)).permute(0, 3, 1, 2) for size in IMAGE_SIZES}
    return {size: [stage.permute(0, 2, 3, 1).numpy() for stage in stages(x)] for size, x in images.items()}


def compare(backbone: str, seeded: bool, write_golden: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        shapes = write_seeded_checkpoint(backbone, Path(folder)) if seeded else {}
        source = folder if seeded else PUBLISHED[backbone]
        theirs, ours = reference_stages(backbone, source), backbone_stages(backbone, source, list(IMAGE_SIZES))
    errors = {size: [relative_error(*pair) for pair in zip(ours[size], theirs[size], strict=True)] for size in ours}
    for size, stages in errors.items():
        figures = " ".join(f"{error:.1e}" for error in stages)
        print(f"{backbone:14} {'seeded' if seeded else source:26} {IMAGE_SIZES[size]}  {figures}", flush=True)
    if write_golden:
        values = {size: np.stack([sample(stage) for stage in stages]) for size, stages in theirs.items()}
        np.savez_compressed(GOLDEN / f"{backbone}.npz", shapes=json.dumps(shapes).encode(), **values)
    return bool(np.max(list(errors.values())) < TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backbones", nargs="*", help=f"any of {', '.join(PUBLISHED)}")
    parser.add_argument("--seeded", action="store_true")
    parser.add_argument("--write-golden", action="store_true")
    arguments = parser.parse_args()
    backbones = arguments.backbones or (GOLDEN_BACKBONES if arguments.write_golden else PUBLISHED)
    if unknown := set(backbones) - set(PUBLISHED):
        parser.error(f"unknown backbone {min(unknown)}; choose from {', '.join(PUBLISHED)}")
    seeded = arguments.seeded or arguments.write_golden
    failed = [backbone for backbone in backbones if not compare(backbone, seeded, arguments.write_golden)]
    print(f"Beyond {TOLERANCE:g}: {', '.join(failed)}" if failed else f"Every stage is within {TOLERANCE:g}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""Compares every stage of our backbones with timm's and transformers' own models. Needs torch and both of those.

    python -m benchmarks.parity [BACKBONE ...]
    python -m benchmarks.parity --write-golden

The first uses the published weights, apart from Res2Net's, which are seeded. The second uses seeded weights
throughout, and rewrites the values with which tests/test_backbones.py repeats the comparison without PyTorch.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.numpy import save_file
from transformers import Dinov2Model

from benchmarks.peers.dinov2 import PATCH, stage_tokens
from benchmarks.seeded import IMAGE_SIZES, backbone_stages, relative_error, sample, seeded_images, seeded_state
from cod_jax.backbones import is_transformer
from cod_jax.backbones.weights import read_state
from cod_jax.hub import fetch

TOLERANCE = 1e-4
GOLDEN = Path(__file__).parents[1] / "tests" / "golden"
GOLDEN_BACKBONES = ("res2net50", "resnet18", "resnet50", "dinov2_small")
TIMM_NAMES = {"res2net50": "res2net50d", "resnet18": "resnet18", "resnet50": "resnet50"}
PUBLISHED = {
    "res2net50": "",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2_small": "facebook/dinov2-small",
    "dinov2_base": "facebook/dinov2-base",
    "dinov2_large": "facebook/dinov2-large",
}


def write_seeded_checkpoint(backbone: str, folder: Path) -> dict[str, list[int]]:
    """A checkpoint with the published one's names and shapes, which it returns."""
    if is_transformer(backbone):
        shutil.copy(fetch(PUBLISHED[backbone], "config.json", ""), folder)
        state = read_state(PUBLISHED[backbone])
    else:
        state = timm.create_model(TIMM_NAMES[backbone]).state_dict()
    shapes = {name: list(value.shape) for name, value in state.items()}
    save_file(seeded_state(shapes), folder / "model.safetensors", metadata={"format": "pt"})
    return shapes


@torch.no_grad()
def reference_stages(backbone: str, source: str) -> dict[str, list[np.ndarray]]:
    if is_transformer(backbone):
        model = Dinov2Model.from_pretrained(source).eval()
    else:
        model = timm.create_model(TIMM_NAMES[backbone]).eval()
        model.load_state_dict({name: torch.tensor(value) for name, value in read_state(source).items()})

    def stages(x: torch.Tensor) -> list[torch.Tensor]:
        if not is_transformer(backbone):
            return model.forward_intermediates(x, indices=4, intermediates_only=True)
        # Transformers would drop the pixels beyond the last whole patch, where we resize.
        whole_patches = [PATCH * round(side / PATCH) for side in x.shape[2:]]
        return stage_tokens(model, torch.nn.functional.interpolate(x, whole_patches, mode="bilinear"))

    images = {size: torch.tensor(seeded_images(size)).permute(0, 3, 1, 2) for size in IMAGE_SIZES}
    return {size: [stage.permute(0, 2, 3, 1).numpy() for stage in stages(x)] for size, x in images.items()}


def compare(backbone: str, write_golden: bool) -> bool:
    seeded = write_golden or not PUBLISHED[backbone]
    with tempfile.TemporaryDirectory() as folder:
        shapes = write_seeded_checkpoint(backbone, Path(folder)) if seeded else {}
        source = folder if seeded else PUBLISHED[backbone]
        theirs, ours = reference_stages(backbone, source), backbone_stages(backbone, source, list(IMAGE_SIZES))
    errors = {size: [relative_error(*pair) for pair in zip(ours[size], theirs[size], strict=True)] for size in ours}
    for size, stages in errors.items():
        figures = " ".join(f"{error:.1e}" for error in stages)
        print(f"{backbone:13} {'seeded' if seeded else source:22} {IMAGE_SIZES[size]}  {figures}", flush=True)
    if write_golden:
        values = {size: np.stack([sample(stage) for stage in stages]) for size, stages in theirs.items()}
        np.savez_compressed(GOLDEN / f"{backbone}.npz", shapes=json.dumps(shapes).encode(), **values)
    return bool(np.max(list(errors.values())) < TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backbones", nargs="*", help=f"any of {', '.join(PUBLISHED)}")
    parser.add_argument("--write-golden", action="store_true")
    arguments = parser.parse_args()
    backbones = arguments.backbones or (GOLDEN_BACKBONES if arguments.write_golden else PUBLISHED)
    if unknown := set(backbones) - set(PUBLISHED):
        parser.error(f"unknown backbone {min(unknown)}; choose from {', '.join(PUBLISHED)}")
    failed = [backbone for backbone in backbones if not compare(backbone, arguments.write_golden)]
    print(f"Beyond {TOLERANCE:g}: {', '.join(failed)}" if failed else f"Every stage is within {TOLERANCE:g}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""examples/tiny_model as an installed package, with no installer: its metadata is a folder on the import path."""

import os
import sys
import tomllib
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "tiny_model"
LAUNCH = EXAMPLE / "launch.py"
# Tests that keep to these share one compiled step.
SMALL = {"data.train": "synthetic:8", "data.test": "synthetic:3", "image_size": 16, "batch_size": 4, "steps": 2}


def install(folder, monkeypatch):
    """For this process and those that it starts."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    info = folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder), str(EXAMPLE)])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(EXAMPLE)]), prepend=os.pathsep)

"""Every import, also one inside a function or only for types, runs down the layout."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each line may use only the lines below it. Names on one line do not use each other.
LAYERS = [
    "configs",
    "me2f_jax camo_unet_jax sinet_v2_jax",
    "__main__ __init__",
    "cli",
    "sweep",
    "report",
    "training",
    "inference",
    "metrics",
    "storage",
    "config",
    "spec",
    "backbones",
    "optim losses checking runtime",
    "layers schedules compiled_programs",
    "aliases console fields hub predictions registry sharding trees tuning weight_files",
    "input_pipeline",
]
LEVEL = {name: level for level, line in enumerate(LAYERS) for name in line.split()}
PACKAGES = ("configs", "me2f_jax", "camo_unet_jax", "sinet_v2_jax", "cod_jax", "input_pipeline")


def part_of(module):
    package, name, *_ = [*module.split("."), "__init__"]
    return (name if name in LEVEL else "__init__") if package == "cod_jax" else package


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_part_has_a_place():
    parts = {path.stem for path in (ROOT / "cod_jax").iterdir() if path.suffix == ".py" or any(path.glob("*.py"))}
    assert parts == LEVEL.keys() - set(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_run_downwards(package):
    upwards = []
    for file in (ROOT / package).rglob("*.py"):
        own = part_of(".".join(file.relative_to(ROOT).with_suffix("").parts))
        for module in imported(file):
            top = module.partition(".")[0]
            is_ours = top in PACKAGES and part_of(module) != own
            if top in ("tests", "benchmarks") or (is_ours and LEVEL[part_of(module)] <= LEVEL[own]):
                upwards.append(f"{file.relative_to(ROOT)} imports {module}")
    assert upwards == []

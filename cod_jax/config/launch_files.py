"""Presets and launch files. A launch file is the only code that we run, and only when the user names it."""

import contextlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cod_jax.backbones import BACKBONES, BackboneSpec
from cod_jax.config.overrides import override
from cod_jax.losses import LOSSES
from cod_jax.registry import Registry
from cod_jax.spec import MODELS, ModelSpec
from input_pipeline.errors import UserError

_SUPPLIES: dict[str, tuple[Registry, Any]] = {
    "MODELS": (MODELS, ModelSpec),
    "BACKBONES": (BACKBONES, BackboneSpec),
    "LOSSES": (LOSSES, Callable),
}
"""The dictionaries in which a launch file offers code of its own, with the type of their values."""


def presets() -> dict[str, Path]:
    """The launch files that come with the package. A wheel carries them inside it; a checkout, beside it."""
    package = Path(__file__).parents[1]
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _locate(name: str | os.PathLike[str]) -> Path:
    known = presets()
    path = known.get(os.fspath(name), Path(name).expanduser())
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"{name} is neither a Python file nor a preset. The presets are {', '.join(known)}.", name)
    return path.resolve()


@contextlib.contextmanager
def _importing_beside(path: Path) -> Iterator[None]:
    """A launch file may import its neighbours. They come last, so that none hides an installed module."""
    sys.path.append(str(path.parent))
    try:
        yield
    except (SyntaxError, ImportError, NameError) as error:
        raise UserError(f"Cannot run {path}: {error}.", path) from error
    finally:
        sys.path.remove(str(path.parent))


def launch_file(name: str | os.PathLike[str]) -> dict[str, Any]:
    """What a preset or a Python file defines. From now on, configs may name its models, backbones and losses."""
    path = _locate(name)
    with _importing_beside(path):
        defined = runpy.run_path(str(path))
    if "get_config" not in defined:
        raise UserError(f"{path} must define get_config().", path)
    for variable, (registry, kind) in _SUPPLIES.items():
        offered = defined.get(variable, {})
        if isinstance(offered, Mapping):  # Anything else by these names, such as a sweep's list, is not for us.
            for key, value in offered.items():
                if isinstance(value, kind):
                    registry.supply(key, value, path)
                elif callable(value):
                    raise UserError(f"{variable}[{key!r}] in {path} must be a {kind.__name__}.", path)
    return defined


def load_config(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config of a preset or launch file. `overrides` maps dotted field names to values.

    Those that `get_config` names as parameters are given to it too, so that other fields can follow from them.
    """
    get_config, overrides = launch_file(name)["get_config"], overrides or {}
    config = _called(get_config, name)
    if wanted := inspect.signature(get_config).parameters.keys() & overrides.keys():
        # The first call has told the fields' types, so that "false" from a command line arrives as False.
        typed = override(config, {field: overrides[field] for field in wanted})
        config = _called(get_config, name, **{field: typed[field] for field in wanted})
    return override(config, overrides)


def _called(get_config: Callable[..., Any], name: str | os.PathLike[str], /, **fields: Any) -> ConfigDict:
    try:
        with _importing_beside(_locate(name)):
            config = get_config(**fields)
    except (AttributeError, KeyError, TypeError) as error:  # How a ConfigDict refuses a name or a type.
        raise UserError(f"{name}: {' '.join(str(error).split())}", name) from error
    if not isinstance(config, ConfigDict) or "model" not in config:
        raise UserError(f"get_config() in {name} must return a config that starts from default_config(MODEL).", name)
    return config.lock()


def use_code(file: str | os.PathLike[str] | None) -> None:
    """Runs a launch file, if one is given, so that saved models can use the networks and backbones that it defines."""
    if file:
        load_config(file)  # Its `get_config` may build on another launch file, which then is run too.

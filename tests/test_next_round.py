"""A later round of labelling computes features only for its new photos."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cod_jax
from cod_jax.config import load_config
from cod_jax.spec import find_spec
from cod_jax.training.feed import Feed
from cod_jax.training.splits import TrainingData
from input_pipeline.preprocessing import Preprocessing
from tests.clips import write_clip
from tests.examples import untracked
from tests.surveys import BIG, save, spotted, write_bright_finder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def features_of(train):
    """What the finetune preset caches features for, and the name of each one's photo."""
    config = load_config("finetune")
    data = config.data
    parts = TrainingData(train, str(data.val)).splits(
        Preprocessing(32), data.keep_empty, data.negatives, untracked, views=data.views
    )
    wanted = Feed.of(config, parts).wanted_features(SimpleNamespace(config=config, spec=find_spec("me2f")))
    return {one.flipped(flip).input_key: one.photo.name for part, flips in wanted for one in part for flip in flips}


def test_corrected_outlines_and_another_model_cost_no_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (cod_jax.load(write_bright_finder(tmp_path / str(gain), gain)) for gain in (20, 10))
    for number in range(10):
        save(Path(f"photos/{number}.png"), *[BIG] * bool(number % 4), shade=number)
    write_clip("photos/clip.mp4", [spotted(BIG, shade=100), spotted(shade=110)])
    cod_jax.predict(first, "photos", table="photos/labels.json")
    known = features_of("photos/labels.json")
    assert len(known) == 2 * 12  # The validation photo is mirrored too, as a later round may train on it.

    for number in range(10, 60):
        save(Path(f"photos/new{number}.png"), BIG, shade=number)
    cod_jax.predict(second, "photos", table="photos/labels.json", overwrite=True)
    content = json.loads(Path("photos/labels.json").read_text())
    for one in content["annotations"]:
        one["segmentation"] = (np.array(one["segmentation"]) + 12).tolist()
    del content["annotations"][::3]
    Path("photos/labels.json").write_text(json.dumps(content))
    computed = {name for key, name in features_of("photos/labels.json").items() if key not in known}
    assert computed == {f"labels/new{number}" for number in range(10, 60)}

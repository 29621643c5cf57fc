"""A teacher's predictions, mixed into the training masks."""

import numpy as np
import pytest

import cod_jax
from cod_jax import trees
from cod_jax.config import resolved
from cod_jax.inference.export import write_export
from cod_jax.inference.output import resized
from cod_jax.storage.saved_model import SavedModel
from cod_jax.training.feed import Feed
from cod_jax.training.learner import Learner
from cod_jax.training.teaching import add_lessons, check_teacher
from cod_jax.training.weights import new_start
from input_pipeline.preprocessing import Preprocessing, to_probability
from tests.configs import small, tiny_me2f
from tests.examples import splits
from tests.untrained import write_untrained

FROZEN = {"model.freeze": "backbone", "model.bgfm": False, "model.ppm": False, "model.eem": False, "model.rtem": False}


@pytest.mark.parametrize("teacher", [small, lambda: tiny_me2f(FROZEN)], ids=["from pixels", "from features"])
def test_training_masks_are_mixed_with_the_teachers_map_and_validation_masks_are_not(teacher, tmp_path):
    folder, start = tmp_path / "teacher", new_start(Learner(teacher := resolved(teacher())))
    variables = trees.merge(start.trained, start.frozen)
    head = variables["params"]["head2" if teacher.model.name == "me2f" else "head"]
    head["kernel"] = head["kernel"] * 10  # So that its map is not flat.
    write_export(SavedModel("", teacher, variables, None, {}), folder)
    config = resolved(small({"teacher": folder, "dtype": "float32", "image_size": 16, "batch_size": 2}))
    examples = splits("synthetic:2", "synthetic:3", size=16)
    examples.train[1] = examples.train[1].flipped(1)
    feed = Feed.of(config, examples)
    before = feed.train[0]["mask"], feed.val[0]["mask"]
    add_lessons(config, examples.train)
    assert not np.array_equal(feed.train[0]["mask"], before[0])
    np.testing.assert_array_equal(feed.val[0]["mask"], before[1])

    model = cod_jax.load(folder, dtype="float32")
    for example, step in zip(examples.train, (1, -1), strict=True):
        seen = Preprocessing(32).image(example.photo.load()[0])[:, ::step]
        lesson = 255 * to_probability(resized(model.logits(seen[None])[0], (16, 16)))
        assert np.ptp(lesson) > 3
        np.testing.assert_allclose(example.read_for_training()[1], 0.6 * example.read()[1] + 0.4 * lesson, atol=1)


def test_a_teacher_that_frames_photos_in_another_way_is_refused(tmp_path):
    config = small({"teacher": write_untrained(tmp_path / "teacher"), "preprocess.keep_aspect": True})
    with pytest.raises(cod_jax.UserError, match="cannot be the teacher"):
        check_teacher(resolved(config))

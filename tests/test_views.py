"""The further views that training takes of a photo keep its mask in line with it."""

import numpy as np
import pytest

from cod_jax.training.extra_views import Layout, draw_view
from cod_jax.training.splits import TrainingData
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.synthetic import scene
from input_pipeline.views import View
from tests.datasets import write_dataset


def pair():
    """A white object on a dark, uneven background."""
    image, mask = np.random.default_rng(0).integers(0, 60, (300, 400, 3), np.uint8), np.zeros((300, 400), bool)
    image[60:120, 280:360], mask[60:120, 280:360] = 255, True
    return image, mask


@pytest.mark.parametrize("mask_scale", [1, 2])
def test_every_kind_of_view_occurs_and_its_mask_marks_the_object(mask_scale):
    image, mask = pair()
    layout, kinds = Layout(np.array(mask.shape), (60, 120, 280, 360), (0, 300, 0, 250)), set()
    for seed in range(60):
        view = draw_view(layout, np.random.default_rng(seed))
        part, truth = view.cut(image, mask.repeat(mask_scale, 0).repeat(mask_scale, 1))
        size = Preprocessing(64)
        assert np.mean((size.image(part)[..., 0] > 140) != (size.mask(truth, part.shape) > 127)) < 0.01
        share = truth.mean() / mask.mean()
        kinds.add("blurred" if view.pixels else "empty" if not share else "close" if share > 1 else "distant")
    assert kinds == {"blurred", "empty", "close", "distant"}


def test_a_backdrop_fills_what_lies_outside_the_photo():
    image, mask = pair()
    wide, truth = View((-100, 500, -200, 600), backdrop=(0, 300, 0, 250)).cut(image, mask)
    np.testing.assert_array_equal(wide[100:400, 200:600], image)
    assert wide.shape == (600, 800, 3) and truth.sum() == mask.sum() == (wide[..., 0] > 60).sum()


def test_views_are_of_training_photos_only_and_do_not_depend_on_the_others(tmp_path):
    def views(count, val):
        folder = write_dataset(tmp_path / f"{count}", [scene(0, index) for index in range(count)])
        splits = TrainingData(str(folder), val).splits(Preprocessing(32), True, 0, lambda x, *_: x, views=2)
        assert len(splits.train) == 3 * splits.photos
        assert not {example.photo for example in splits.train} & {example.photo for example in splits.val}
        return {example.input_key for example in splits.train}

    assert views(4, "0.25") < views(5, "")

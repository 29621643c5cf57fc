"""Searching a photo. The network here marks what is bright at its own small input size, so it misses small things."""

import dataclasses

import cv2
import numpy as np
import pytest

from cod_jax.inference import boxes
from cod_jax.inference.objects import detection
from cod_jax.inference.output import Output
from cod_jax.inference.regions import regions
from cod_jax.inference.search import Search
from cod_jax.storage.calibration import Calibration
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.views import part


def search(mode, preprocessing=None, shown=None):
    def logits(inputs):
        if shown is not None:
            shown.extend(inputs)
        return [{"mask": (x[..., 0] - np.float32(128)) / 16, "edge": x[..., 0] - np.float32(128)} for x in inputs]

    return Search(preprocessing or Preprocessing(64), logits, False, mode)


def photo_with(shape, *spots):
    photo = np.zeros((*shape, 3), np.uint8)
    for box in spots:
        part(photo, box)[:] = 255
    return photo


def dice(output, photo, name="mask"):
    found, truth = output.probability(name) >= 0.5, photo[..., 0] > 128
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


@pytest.mark.parametrize("keep_aspect", [False, True])
def test_a_closer_look_draws_thin_legs_that_one_look_loses(keep_aspect):
    photo = photo_with((240, 300), (100, 116, 200, 216), *((row, row + 1, 190, 226) for row in (102, 107, 112)))
    once, auto = (search(mode, Preprocessing(64, keep_aspect))(photo) for mode in ("once", "auto"))
    assert (once.looks, auto.looks) == (1, 2)
    assert dice(once, photo) < 0.9 < dice(auto, photo)
    assert dice(auto, photo, "edge") == pytest.approx(dice(auto, photo), abs=0.03)


def test_a_large_object_and_an_empty_photo_take_one_look_and_give_its_answer():
    for photo in (photo_with((200, 200), (20, 180, 20, 180)), photo_with((200, 200))):
        auto = search("auto")(photo)
        assert auto.looks == 1
        np.testing.assert_array_equal(auto.probability(), search("once")(photo).probability())


def test_a_large_object_with_a_vague_outline_is_seen_once_more_in_a_mirror():
    photo, shown = np.zeros((200, 200, 3), np.uint8), []
    photo[20:180] = np.linspace(90, 255, 200)[:, None]
    auto = search("auto", shown=shown)(photo)
    assert auto.looks == 2 and shown[1][32, 0, 0] > shown[1][32, -1, 0]
    np.testing.assert_allclose(auto.probability()[40:160], search("once")(photo).probability()[40:160], atol=0.03)


@pytest.mark.parametrize(
    ("shape", "spots"),
    [
        ((450, 600), [(300, 306, 100, 106), (50, 56, 500, 506)]),
        ((450, 600), [(0, 6, 594, 600)]),
        ((60, 900), [(20, 28, 700, 705)]),
        ((900, 60), [(700, 705, 20, 28)]),
    ],
    ids=["two", "corner", "panorama", "upright"],
)
def test_tiles_find_what_one_look_cannot_and_every_look_has_one_shape(shape, spots):
    photo, shown = photo_with(shape, *spots), []
    assert not (search("once")(photo).probability() >= 0.5).any()
    output = search("auto", shown=shown)(photo)
    assert dice(output, photo) > 0.9
    assert len(shown) == output.looks <= 29 and {x.shape for x in shown} == {(64, 64, 3)}


def test_only_thorough_tiles_a_large_photo_whose_object_is_plain_to_see():
    photo = photo_with((450, 600), (100, 300, 100, 300), (400, 406, 500, 506))
    auto, thorough = (search(mode)(photo) for mode in ("auto", "thorough"))
    assert auto.looks == 2
    assert auto.probability()[403, 503] < 0.5 < thorough.probability()[403, 503]


@pytest.mark.parametrize("mode", ["auto", "thorough"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (3000, 2), (17, 16)])
def test_any_shape_gives_a_finite_mask_of_that_shape(mode, shape):
    photo = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    probability = search(mode)(photo).probability()
    assert probability.shape == shape and np.isfinite(probability).all()


@pytest.mark.parametrize("shape", [(3000, 4000), (501, 30000), (14000, 14000), (100, 100)])
def test_tiles_cover_the_photo_and_are_no_more_than_allowed(shape):
    tiles, covered = boxes.tiles(shape, np.array([1210.0, 1210.0]), 24), [np.zeros(side, bool) for side in shape]
    for top, bottom, left, right in tiles:
        covered[0][top:bottom] = covered[1][left:right] = True
    assert all(axis.all() for axis in covered) and len(tiles) <= 24
    assert len(tiles) == 12 or shape != (3000, 4000)


def test_near_pieces_are_one_object_and_the_strongest_comes_first():
    logits = np.full((200, 200), -5, np.float32)
    logits[10:20, 10:20] = 1
    logits[100:140, 50:70] = logits[100:140, 73:90] = 4
    assert [region.box for region in regions(logits)] == [(100, 140, 50, 90), (10, 20, 10, 20)]
    assert regions(logits)[0].pixels.sum() == 40 * 37


def test_specks_belong_to_their_animal_but_a_neighbour_of_its_size_does_not():
    logits = np.full((400, 400), -5, np.float32)
    for left in range(20, 260, 30):  # A stick insect behind twigs, and a foot.
        logits[50:56, left : left + 26] = 4
    logits[110:113, 100:103] = 1
    logits[300:340, 50:90] = logits[300:340, 102:140] = 3
    assert [region.box for region in regions(logits)] == [(50, 113, 20, 256), (300, 340, 50, 90), (300, 340, 102, 140)]
    assert sum(region.pixels.sum() for region in regions(logits)) == (logits > 0).sum()


def test_a_detection_is_in_the_photos_pixels_and_has_no_confidence_without_calibration():
    output = search("thorough")(photo_with((1500, 2000), (600, 900, 1000, 1400)))
    plain, even = detection(output, None), detection(output, Calibration(0.0, 1.0, (0,) * 3, (0,) * 3, 0))
    (found,) = plain.objects
    assert (found.x, found.y, found.width, found.height) == pytest.approx((1000, 600, 400, 300), abs=8)
    assert found.area == pytest.approx(120_000, rel=0.04)
    assert (plain.presence, found.confidence, even.presence, even.objects[0].confidence) == (None, None, 0.5, 0.5)


@pytest.mark.parametrize(
    ("mode", "odds", "peak"), [("auto", -1, 0.224), ("auto", 0.2, 0.458), ("auto", 1, 1), ("once", -1, 1)]
)
def test_a_search_fades_a_photo_whose_every_object_is_doubtful(mode, odds, peak):
    calibrated = dataclasses.replace(search(mode), calibration=Calibration(-1.0, 2.0, (0, 0, 0), (odds, 0, 0), 0))
    photo = photo_with((200, 200), (50, 90, 50, 90))
    output = calibrated(photo)
    assert output.probability().max() == pytest.approx(peak, abs=1e-3)
    np.testing.assert_allclose(output.sketch(), (search(mode)(photo).sketch() - 1) * 2, atol=1e-4)


def output_of(logits, shape=None, trust=1.0):
    return Output({"mask": logits.astype(np.float32)}, (*(shape or logits.shape), 3), trust=trust)


@pytest.mark.parametrize("shape", [(120, 160), (1500, 2001)])
@pytest.mark.parametrize(("threshold", "trust"), [(0.5, 1), (0.9, 1), (0.2, 1), (0.2, 0.4), (0.5, 0.4)])
def test_the_objects_are_what_the_map_marks_at_the_threshold(shape, threshold, trust):
    rows, columns = np.mgrid[:120, :160]
    logits = np.maximum(20 - np.hypot(rows - 5, columns - 40), 12 - np.hypot(rows - 80, columns - 120)) / 2.1
    calibration = Calibration(0.0, 1.0, (0, 1, 0), (0, 2, 1), 0)
    found, painted = detection(output_of(logits, shape, trust), calibration, threshold), np.zeros(shape, bool)
    for one in found.objects:
        painted[one.y : one.y + one.height, one.x : one.x + one.width] |= one.mask
        (outline,) = one.outline
        assert cv2.contourArea(outline.astype(np.float32)) == pytest.approx(one.area, rel=0.03)
        assert outline.min(0) == pytest.approx((one.x, one.y), abs=1)
    assert np.count_nonzero(painted != (found.probability > threshold)) <= 2
    plain = detection(output_of(logits, shape), calibration)
    assert found.presence == plain.presence
    assert [one.confidence for one in found.objects] == [one.confidence for one in plain.objects if threshold < trust]


@pytest.mark.parametrize("sides", [(1, 1), (1, 9), (2, 2)])
def test_the_thinnest_object_has_an_outline_with_an_area(sides):
    logits = np.full((20, 20), -5)
    logits[3 : 3 + sides[0], 4 : 4 + sides[1]] = 5
    ((outline,),) = (one.outline for one in detection(output_of(logits), None).objects)
    assert cv2.contourArea(outline.astype(np.float32)) == sides[0] * sides[1]

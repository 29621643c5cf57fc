"""The metrics of one image, against their plain definitions and against PySODMetrics."""

import warnings

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from cod_jax.metrics import IMAGE_METRICS, score, score_image
from cod_jax.metrics.distances import REACH, ObjectFinder, distance_map
from cod_jax.metrics.thresholds import CURVES
from input_pipeline.errors import UserError
from input_pipeline.parallel import thread_map
from tests import plain_metrics as plain

TOLERANCE = 1e-6


def smooth_noise(rng, shape, cells):
    return cv2.resize(rng.standard_normal((cells, cells)), shape[::-1], interpolation=cv2.INTER_CUBIC)


def random_pair(seed, largest=48):
    """Seeds 0 to 23 cross four kinds of mask with six kinds of prediction."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, largest, 2).tolist())
    field = smooth_noise(rng, shape, 5)
    corner = np.zeros(shape, bool)
    corner[: shape[0] // 4, : shape[1] // 5] = True
    mask = [field > 0.5, rng.random(shape) < 0.3, rng.random(shape) < 0.002, corner][seed % 4]
    mask[rng.integers(shape[0] - 1), rng.integers(shape[1] - 1)] = True
    low, high = np.sort(rng.choice(256, 2, replace=False))
    prediction = [
        rng.integers(low, high + 1, shape),
        255 * ndimage.gaussian_filter(np.roll(mask, 2, 1).astype(float), 1.5),
        np.full(shape, high),
        np.where(mask, high, low),
        np.where(rng.random(shape) < 0.05, rng.integers(0, 256, shape), 200 * mask),  # Far, sparse strays.
        np.where(mask, 255 * rng.integers(0, 2, shape), high),  # Flat grey quadrants, which the stretch keeps grey.
    ][seed // 4 % 6]
    return prediction.astype(np.uint8), mask


def assert_plain(prediction, mask):
    result = score_image(prediction, mask)
    scalars, curves = plain.scores(prediction, mask)
    assert result.scores == pytest.approx(scalars, abs=TOLERANCE)
    np.testing.assert_allclose(result.curves, [curves[name] for name in CURVES], atol=1e-12)
    return result


@pytest.mark.parametrize("seed", range(48))
def test_scores_follow_their_definitions_and_stay_in_range(seed):
    prediction, mask = random_pair(seed)
    result = assert_plain(prediction, mask)
    assert set(result.scores) == set(IMAGE_METRICS)
    assert result.object_area == pytest.approx(mask.mean())
    assert result.predicted_area == pytest.approx((prediction >= 128).mean())
    for name, value in result.scores.items():
        ceiling = mask.size / (mask.size - 1) if name.endswith("_e") else 1
        assert type(value) is float and 0 <= value <= ceiling + 1e-12, name


@pytest.mark.parametrize("seed", range(24))
def test_weighted_f_on_maps_wider_than_its_reach(seed):
    prediction, mask = random_pair(seed, largest=450)
    expected = plain.weighted_f(plain.stretch(prediction), mask)
    assert score_image(prediction, mask).scores["weighted_f"] == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize(("largest", "count"), [(6, 240), (60, 96), (300, 24)])
def test_equal_to_pysodmetrics(largest, count):
    sod = pytest.importorskip("py_sod_metrics", reason="PySODMetrics is not installed")
    for seed in range(count):
        prediction, mask = random_pair(seed, largest)
        with warnings.catch_warnings(action="ignore"):
            overlaps = sod.FmeasureV2({"dice": sod.DICEHandler(True, False), "iou": sod.IOUHandler(True, False)})
            theirs = {}
            for metric in (sod.Smeasure(), sod.WeightedFmeasure(), sod.MAE(), sod.Emeasure(), sod.Fmeasure(), overlaps):
                metric.step(prediction, mask * np.uint8(255))
                theirs |= metric.get_results()
        expected = {"s_measure": theirs["sm"], "weighted_f": theirs["wfm"], "mae": theirs["mae"]}
        expected |= {"adaptive_e": theirs["em"]["adp"], "adaptive_f": theirs["fm"]["adp"]}
        expected |= {f"mean_{name}": theirs[name]["dynamic"].mean() for name in ("dice", "iou")}
        if np.isnan(theirs["sm"]):  # Its fault with a centroid on the last row or column.
            del expected["s_measure"]
        ours = score_image(prediction, mask)
        assert {name: ours.scores[name] for name in expected} == pytest.approx(expected, abs=TOLERANCE), seed
        curves = [theirs["pr"]["p"], theirs["pr"]["r"], theirs["fm"]["curve"], theirs["em"]["curve"]]
        np.testing.assert_allclose(ours.curves[:, ::-1], curves, atol=1e-12, err_msg=f"seed {seed}")


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 2), (23, 31)])
@pytest.mark.parametrize("where", [np.s_[0, 0], np.s_[-1, -1], np.s_[-1], np.s_[:, -1], np.s_[:]])
def test_degenerate_masks(shape, where):
    mask = np.zeros(shape, bool)
    mask[where] = True
    assert_plain(np.random.default_rng(0).integers(0, 256, shape, np.uint8), mask)
    perfect = score(mask, mask)
    assert [perfect[name] for name in ("s_measure", "weighted_f", "max_f", "dice")] == pytest.approx([1] * 4)
    assert perfect["mae"] == 0


@pytest.mark.parametrize("level", [0, 1, 77, 127, 128, 255])
def test_a_constant_prediction_is_not_stretched(level):
    mask = np.zeros((20, 30), bool)
    mask[3:8, 4:10] = True
    scores = assert_plain(np.full(mask.shape, level, np.uint8), mask).scores
    assert scores["mae"] == pytest.approx(0.95 * level / 255 + 0.05 * (1 - level / 255))
    assert scores["recall"] == (level >= 128)


def test_scores_at_one_half_ignore_the_stretch():
    mask = np.eye(9, dtype=bool)
    scores = score_image(mask * np.uint8(100), mask).scores
    assert (scores["mae"], scores["weighted_f"], scores["dice"]) == (0, 1, 0)


def test_a_4000_by_6000_map_is_exact():
    """One quadrant's count of black pixels is odd and above 2**24, which float32 cannot hold."""
    small_prediction, small_mask = (np.pad(array, 120) for array in random_pair(4, largest=200))
    height, width = small_mask.shape
    prediction, mask = np.zeros((4000, 6000), np.uint8), np.zeros((4000, 6000), bool)
    prediction[-height:, -width:], mask[-height:, -width:] = small_prediction, small_mask
    stretched = plain.stretch(small_prediction)
    wrong = np.count_nonzero((small_prediction >= 128) != small_mask)
    for stray in (0, 1):  # Changes the count's parity.
        prediction[0, 0] = stray * small_prediction.max()
        scores = score_image(prediction, mask).scores
        assert scores["mae"] * mask.size == pytest.approx(np.abs(stretched - small_mask).sum() + stray, abs=1e-6)
        assert (1 - scores["accuracy"]) * mask.size == pytest.approx(wrong + stray, abs=1e-3)
    prediction[0, 0] = 0
    weighted_f = score_image(prediction, mask).scores["weighted_f"]
    assert weighted_f == pytest.approx(plain.weighted_f(stretched, small_mask), abs=TOLERANCE)


@pytest.mark.parametrize("shape", [(300, 280), (130, 6000), (6000, 130)])
def test_distances_are_exact_within_reach(shape):
    rng = np.random.default_rng(1)
    mask = rng.random(shape) < 5e-5
    expected = np.minimum(ndimage.distance_transform_edt(~mask), REACH)
    np.testing.assert_allclose(np.minimum(distance_map(mask), REACH), expected, rtol=1e-6)
    pixels = rng.choice(mask.size, 20_000)
    found = ObjectFinder(mask).distances(pixels)
    np.testing.assert_allclose(np.minimum(found, REACH), expected.ravel()[pixels], rtol=1e-6)


def test_ties_go_to_the_smallest_column_then_row():
    mask = np.random.default_rng(2).random((30, 40)) < 0.08
    columns, rows = np.nonzero(mask.T)  # In order of preference.
    y, x = np.indices(mask.shape).reshape(2, -1, 1)
    squares = (y - rows) ** 2 + (x - columns) ** 2
    pixels = np.flatnonzero(squares.min(axis=1) <= 18)
    expected = (rows * 40 + columns)[squares.argmin(axis=1)][pixels]
    np.testing.assert_array_equal(ObjectFinder(mask).nearest(pixels, radius=4), expected)


def test_a_prediction_of_another_size_is_resized_bilinearly():
    prediction, mask = random_pair(4)
    small = prediction[::2, ::3]
    result = score_image(small, mask)
    assert result.resized
    assert result.scores == score_image(cv2.resize(small, mask.shape[::-1]), mask).scores


def test_memory_layout_does_not_matter_and_inputs_are_untouched():
    prediction, mask = random_pair(4)
    prediction.flags.writeable = mask.flags.writeable = False
    expected = score_image(prediction, mask).scores
    assert score_image(np.asfortranarray(prediction), np.asfortranarray(mask)).scores == expected
    assert score_image(prediction, np.asarray(Image.fromarray(mask))).scores == expected  # True stored as 255.


def test_threads_give_the_same_scores():
    pairs = [random_pair(seed, largest=200) for seed in range(24)]
    assert list(thread_map(lambda pair: score_image(*pair).scores, pairs)) == [score_image(*p).scores for p in pairs]


def test_score_image_refuses_other_types():
    with pytest.raises(UserError, match=r"prediction .* uint8 .* float64"):
        score_image(np.zeros((4, 4)), np.ones((4, 4), bool))

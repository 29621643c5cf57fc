"""What a dataset's masks mean, and which predictions are masks of zeros and ones."""

import io
import json
import re

import cv2
import numpy as np
import pytest
from PIL import Image

import cod_jax
from cod_jax.cli import main
from input_pipeline import drawings
from input_pipeline.datasets import find_datasets, open_datasets, paired
from input_pipeline.errors import UserError
from input_pipeline.images import SOFTWARE, write_png
from input_pipeline.masks import SAMPLE

ROWS, COLUMNS = np.mgrid[:72, :96]
DISC, SECOND = np.hypot(ROWS - 30, COLUMNS - 30) < 16, np.hypot(ROWS - 45, COLUMNS - 72) < 13
RING = (np.hypot(ROWS - 30, COLUMNS - 30) < 19) & ~DISC
BOX = (ROWS > 11) & (ROWS < 50) & (COLUMNS > 20) & (COLUMNS < 61)
LINES = (ROWS % 24 == 5) & (COLUMNS > 3) & (COLUMNS < 90)
IDS = np.where((ROWS % 6 % 5 > 0) & (COLUMNS % 6 % 5 > 0), 1 + ROWS // 6 * 16 + COLUMNS // 6, 0)
NOTHING = np.zeros_like(DISC)
WHITE = DISC * np.uint8(255)


def drawn(background, *layers, dtype=np.uint8):
    pixels = np.full((72, 96, *np.shape(background)), background, dtype)
    for where, value in layers:
        pixels[where] = value
    return pixels


def voc(indices):
    image = Image.fromarray(indices)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[9] * 3 * 252, 224, 224, 192])
    return image


def compressed(pixels, quality=85):
    """With JPEG's noise, in a format that does not say so."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def write(root, masks, extension="png", **options):
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for index, mask in enumerate(masks):
        Image.new("L", (96, 72), index).save(root / f"images/{index:03d}.png")
        image = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
        image.save(root / f"masks/{index:03d}.{extension}", **options)
    return str(root)


def read(spec):
    (dataset,) = open_datasets(spec, "test")
    return [dataset.load(index)[1] for index in range(len(dataset))]


ALL_OBJECT = {
    "two colours": (drawn((0, 0, 0), (DISC, (250, 50, 83)), (SECOND, (51, 221, 255))), DISC | SECOND),
    "colours on white": (drawn((255,) * 3, (DISC, (250, 50, 83)), (SECOND, (0, 0, 128))), DISC | SECOND),
    "colour map": (drawn((68, 1, 84), (DISC, (33, 145, 140)), (SECOND, (253, 231, 36))), DISC | SECOND),
    "two-colour map": (drawn((68, 1, 84), (DISC, (253, 231, 36))), DISC),
    "grey classes": (drawn(0, (DISC, 85), (SECOND, 170), (LINES, 255)), DISC | SECOND | LINES),
    "half and full": (drawn(0, (DISC, 128), (SECOND, 255)), DISC | SECOND),
    "instance ids": (IDS.astype(np.uint8), IDS > 0),
    "16-bit instance ids": (IDS.astype(np.uint16), IDS > 0),
    "high instance ids": (IDS.astype(np.uint16) * 300, IDS > 0),
    "touching ids up to 255": ((BOX * np.rint((ROWS // 4 * 24 + COLUMNS // 4) * 255 / 303)).astype(np.uint8), BOX),
    "thin label": (drawn(0, (LINES, 2)), LINES),
    "thin dark class": (drawn(0, (SECOND, 255), (LINES, 90)), SECOND | LINES),
    "palette": (voc(drawn(0, (DISC, 1), (SECOND, 2))), DISC | SECOND),
    "lifted black": (drawn(40, (DISC, 220)), DISC),
}


@pytest.mark.parametrize("kind", ALL_OBJECT)
def test_classes_on_a_plain_background_are_all_object(tmp_path, kind):
    mask, truth = ALL_OBJECT[kind]
    np.testing.assert_array_equal(read(write(tmp_path, [mask]))[0], truth)
    assert cod_jax.score(truth, tmp_path / "masks/000.png")["iou"] == 1


@pytest.mark.parametrize("kind", ["two colours", "colours on white", "half and full"])
@pytest.mark.parametrize("extension", ["png", "jpg"])
def test_classes_survive_soft_edges(tmp_path, kind, extension):
    mask, truth = ALL_OBJECT[kind]
    (found,) = read(write(tmp_path, [cv2.GaussianBlur(mask, (3, 3), 0)], extension, quality=90))
    assert np.count_nonzero(found != truth) < 0.1 * truth.sum()


@pytest.mark.parametrize("shape", [DISC, BOX, LINES | SECOND], ids=["disc", "box", "lines"])
def test_two_levels_are_cut_at_128_however_soft_or_noisy(tmp_path, shape):
    hard = shape * np.uint8(255)
    masks = [cv2.GaussianBlur(hard, (0, 0), sigma) for sigma in (0.4, 0.8, 2, 5)]
    masks += [compressed(hard, quality) for quality in (30, 75, 95, 100)]
    for flag in (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4, cv2.INTER_AREA):
        masks += [cv2.resize(hard, size, interpolation=flag) for size in ((48, 36), (140, 105), (192, 144))]
    masks += [masks[1].repeat(2, 0).repeat(2, 1), np.where((ROWS == 0) & (COLUMNS == 0), np.uint8(1), hard)]
    for index, (found, mask) in enumerate(zip(read(write(tmp_path, masks)), masks, strict=True)):
        assert (found == (mask > 128)).all(), index


UNCLEAR = {
    "void border": (drawn(0, (DISC, 1), (RING, 255)), "1", DISC),
    "void patch": (drawn(0, (DISC, 1), (SECOND, 255)), "1", DISC),
    "void of 250": (drawn(0, (DISC, 1), (SECOND, 250)), "1", DISC),
    "16-bit void": (drawn(0, (DISC, 7), (SECOND, 65535), dtype=np.uint16), "7", DISC),
    "palette void border": (voc(drawn(0, (DISC, 1), (RING, 255))), "1", DISC),
    "palette void background": (voc(drawn(255, (DISC, 1))), "1", DISC),
    "void border in colour": (voc(drawn(0, (DISC, 1), (RING, 255))).convert("RGB"), "#800000", DISC),
    "pets trimap": (drawn(2, (DISC, 1), (RING, 3)), "1+3", DISC | RING),
    "matting trimap": (drawn(0, (DISC, 255), (RING, 128)), "255", DISC),
    "labels from 1": (drawn(1, (DISC, 2)), "2", DISC),
    "white background": (255 - WHITE, "0", DISC),
    "noisy white background": (compressed(255 - WHITE), "0", DISC),
}


@pytest.mark.parametrize("kind", UNCLEAR)
def test_unclear_masks_are_refused_with_the_option_that_settles_it(tmp_path, kind):
    mask, option, truth = UNCLEAR[kind]
    spec = write(tmp_path, [mask])
    for attempt in (lambda: read(spec), lambda: cod_jax.score(tmp_path / "images", tmp_path / "masks")):
        with pytest.raises(UserError, match=rf"Values found: .*%.*\n.*::foreground={re.escape(option)}\.") as raised:
            attempt()
        assert raised.value.paths == (str(tmp_path / "masks"),)
    for place in (spec, f"{spec}/images::{spec}/masks"):
        np.testing.assert_array_equal(read(f"{place}::foreground={option}")[0], truth)
    assert cod_jax.score(truth, f"{spec}/masks/000.png::foreground={option}")["iou"] == 1
    assert cod_jax.score(iter([truth]), iter([mask]), foreground=option)["iou"] == 1


@pytest.mark.parametrize("extension", ["jpg", "png"])
@pytest.mark.parametrize("colours", [(0, 255, 128), ((0, 0, 0), (128, 0, 0), (224, 224, 192))], ids=["trimap", "voc"])
def test_an_outline_is_asked_about_through_noise_and_blur(tmp_path, colours, extension):
    wide = (np.hypot(ROWS - 30, COLUMNS - 30) < 21) & ~DISC
    mask = drawn(colours[0], (DISC, colours[1]), (wide, colours[2]))
    masks = [np.roll(mask, shift, 1) for shift in range(4)]
    spec = write(
        tmp_path, masks if extension == "jpg" else [cv2.GaussianBlur(one, (3, 3), 0) for one in masks], extension
    )
    with pytest.raises(UserError, match="outlines the rest") as raised:
        read(spec)
    found = read(spec + re.search(r"(::foreground=.*)\.", str(raised.value))[1])[0]
    assert np.count_nonzero(found != DISC) < 0.15 * DISC.sum()


def test_an_inverting_lookup_table_is_refused(tmp_path):
    spec = write(tmp_path, [255 - WHITE], "tif", tiffinfo={262: 0})  # Pillow stores 255 for the object.
    with pytest.raises(UserError, match="foreground=0"):
        read(spec)
    np.testing.assert_array_equal(read(f"{spec}::foreground=0")[0], DISC)


def test_masks_with_no_clear_values_are_refused(tmp_path):
    with pytest.raises(UserError, match="saved as JPEG"):
        read(write(tmp_path / "a", [DISC.astype(np.uint8)], "jpg"))
    with pytest.raises(UserError, match="continuous tones"):
        read(spec := write(tmp_path / "b", [(ROWS + 1.9 * COLUMNS).astype(np.uint8)]))
    np.testing.assert_array_equal(read(f"{spec}::foreground=129-255")[0], ROWS + 1.9 * COLUMNS >= 129)


def test_empty_and_full_masks_do_not_mislead(tmp_path):
    truths = [~DISC, ~NOTHING, DISC, *[NOTHING] * 20, SECOND]
    np.testing.assert_array_equal(read(write(tmp_path / "a", [truth * np.uint8(255) for truth in truths])), truths)
    noisy = read(write(tmp_path / "noisy", [WHITE, *[(ROWS * COLUMNS % 3).astype(np.uint8)] * 4], "jpg"))
    np.testing.assert_array_equal(noisy, [DISC, *[NOTHING] * 4])
    with pytest.raises(UserError, match="foreground=0"):
        read(write(tmp_path / "b", [*[drawn(255)] * 30, 255 - WHITE]))
    masks = [drawn(0, (DISC, 100), (SECOND, 200)), drawn(100, (DISC, 200)), drawn(100), *[drawn(0)] * 3]
    assert [mask.all() for mask in read(write(tmp_path / "c", masks))[:3]] == [False, True, True]


@pytest.mark.parametrize("position", [0, 1, 2])
def test_one_rare_mask_counts_whether_or_not_it_is_sampled(tmp_path, position):
    masks = [WHITE] * 3 * SAMPLE
    masks[position] = drawn(0, (DISC, 255), (SECOND, 60))
    np.testing.assert_array_equal(read(write(tmp_path, masks))[position], DISC | SECOND)
    assert [mask.any() for mask in read(f"{tmp_path}::foreground=60")].count(True) == 1
    with pytest.raises(UserError, match="no mask has foreground=61"):
        read(f"{tmp_path}::foreground=61")
    masks[position] = UNCLEAR["void border"][0]
    with pytest.raises(UserError, match="foreground=1"):
        read(write(tmp_path, masks))


def test_graded_saliency_is_cut_at_half(tmp_path, caplog):
    graded = drawn(0, (BOX, 85), (DISC, 255), (SECOND, 142), (ROWS > 66, 227))
    np.testing.assert_array_equal(read(write(tmp_path, [graded, WHITE])), [graded > 128, DISC])
    assert "foreground=1-255" in caplog.text


def test_scoring_decodes_only_a_few_masks_twice(tmp_path, monkeypatch):
    write(tmp_path, [WHITE] * 40)
    decoded, decode = [], drawings.decoded
    monkeypatch.setattr(drawings, "decoded", lambda source: decoded.append(source) or decode(source))
    assert cod_jax.score(tmp_path / "masks", tmp_path / "masks")["images"] == 40
    assert len(decoded) == 40 + SAMPLE


def test_commands_take_the_option_and_check_says_how_it_read(tmp_path, capsys):
    def run(*arguments):
        return main([*arguments, "--json"]), json.loads(capsys.readouterr().out)

    spec, good = write(tmp_path / "set", [UNCLEAR["pets trimap"][0]]), write(tmp_path / "good", [WHITE])
    assert run("score", f"{good}/masks", f"{spec}/masks::foreground=1")[1]["dice"] == 1
    status, result = run("check", spec, good)
    assert status == 1 and "::foreground=1+3" in result["datasets"]["set"]["unreadable"][0]
    assert "grey above 128" in result["datasets"]["good"]["masks_read_as"]
    assert main(["check", f"{spec}::foreground=1"]) == 0
    assert "Masks: the object is foreground=1." in capsys.readouterr().out


def test_identities_follow_content_and_reading(tmp_path):
    spec = write(tmp_path / "a", [UNCLEAR["pets trimap"][0]])
    one, both = open_datasets(f"{spec}::foreground=1,{spec}::foreground=1+3", "test")
    assert one.photo_id(0) == both.photo_id(0)
    assert one.pair_id(0) != both.pair_id(0) and one.fingerprint() != both.fingerprint()
    assert open_datasets(one.spec, "train")[0].fingerprint() == one.fingerprint()
    assert one.format_1_fingerprint() == paired(*find_datasets(spec, "test"))[0].fingerprint()
    (tmp_path / "a/images/000.png").rename(tmp_path / "a/images/x.png")
    (mask := tmp_path / "a/masks/000.png").rename(mask := mask.with_stem("x"))
    (renamed,) = open_datasets(one.spec, "test")
    assert renamed.pair_id(0) == one.pair_id(0) and not renamed.has_changed(0)
    Image.fromarray(WHITE).save(mask)
    assert renamed.has_changed(0)


@pytest.mark.parametrize("ones", [DISC.astype(np.uint8), DISC.astype(np.uint16), voc(DISC.astype(np.uint8))])
def test_predictions_of_zeros_and_ones_are_masks(tmp_path, ones):
    write(tmp_path / "p", [ones, drawn(0)])
    write(tmp_path / "m", [WHITE, drawn(0)])
    assert cod_jax.score(tmp_path / "p/masks", tmp_path / "m/masks")["dice"] == 1
    assert cod_jax.score(ones, DISC)["dice"] == cod_jax.score(DISC.astype(int), DISC)["dice"] == 1


def test_a_faint_map_stays_faint(tmp_path):
    ones = DISC.astype(np.uint8)
    write_png(tmp_path / "ours.png", ones, text={"Software": SOFTWARE})
    assert cod_jax.score(tmp_path / "ours.png", DISC)["dice"] == 0
    assert cod_jax.score(DISC / 255, DISC)["dice"] == cod_jax.score(3 * ones, DISC)["dice"] == 0
    for maps in ([ones, WHITE], [WHITE, ones]):
        assert cod_jax.score(iter(maps), [DISC] * 2) == cod_jax.score([one / 255 for one in maps], [DISC] * 2)


@pytest.mark.parametrize("name, array", [("000.npy", DISC * 0.9), ("000_sal_fuse.npy", DISC[None, None])])
def test_npy_predictions(tmp_path, name, array):
    write(tmp_path, [WHITE])
    (tmp_path / "maps").mkdir()
    np.save(tmp_path / "maps" / name, array)
    assert cod_jax.score(tmp_path / "maps", tmp_path / "masks")["dice"] == 1
    np.save(tmp_path / "maps" / name, {"masks": array})
    with pytest.raises(UserError, match="Python objects"):
        cod_jax.score(tmp_path / "maps", tmp_path / "masks")


class Tensor:
    """As PyTorch's: it refuses to become an array while it has a gradient, or is bfloat16."""

    def __init__(self, values, dtype="torch.bfloat16", requires_grad=True):
        self.values, self.dtype, self.requires_grad, self.shape = values, dtype, requires_grad, values.shape

    def detach(self):
        return Tensor(self.values, self.dtype, False)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.values, "torch.float32", self.requires_grad)

    def __array__(self, *_, **__):
        assert self.dtype == "torch.float32" and not self.requires_grad
        return self.values


def test_any_array_like_scores_as_numpy_does():
    import jax.numpy as jnp

    masks = np.stack([DISC, SECOND, BOX, DISC, BOX]).repeat(4, 1).repeat(4, 2)  # Large enough to be scored on threads.
    maps = np.roll(masks, 9, 2).astype(np.float32) * 0.75
    expected = cod_jax.score(maps, masks)

    def reusing(stack):
        buffer = np.empty_like(stack[0])
        for buffer[:] in stack:
            yield buffer

    for make in (lambda a: jnp.asarray(a, jnp.bfloat16), lambda a: a[:, None], lambda a: list(a[:, None]), reusing):
        assert cod_jax.score(make(maps), make(masks)) == expected
    assert cod_jax.score(Tensor(maps[:, None]), [Tensor(mask * 1.0) for mask in masks]) == expected

"""Overlays, overlay clips and crops."""

import av
import numpy as np
import pytest
from PIL import Image

from cod_jax.inference import pictures
from cod_jax.inference.objects import FoundObject
from cod_jax.storage.clips import ClipWriter
from cod_jax.storage.pictures import check_pictures, inspect_picture, write_picture
from cod_jax.storage.replacing import Origin, Ours
from input_pipeline.errors import UserError
from input_pipeline.frames import read_frames
from input_pipeline.images import is_our_picture, read_photo
from tests.clips import number_of, numbered

PHOTO = np.random.default_rng(0).integers(0, 256, (128, 96, 3), np.uint8)
ORIGIN = Origin("model", "flip", "photo")


def test_an_overlay_is_tinted_by_the_probability_and_hides_what_was_erased():
    mask = np.tile(np.arange(128, dtype=np.uint8)[:, None], 96)  # Too faint for an outline.
    weight = 0.45 * mask[..., None] / 255
    assert np.abs(pictures.overlay(PHOTO, mask) - (PHOTO * (1 - weight) + weight * pictures.TINT)).max() < 0.51
    alpha = np.where(mask < 40, 0, 255).astype(np.uint8)
    picture = pictures.overlay(PHOTO, 0 * mask, alpha)
    assert picture[:40].min() == 255 and np.array_equal(picture[40:], PHOTO[40:])


@pytest.mark.parametrize(("shape", "shrunk"), [((1001, 2003), (200, 400)), ((1, 4000), (1, 400)), ((1, 1), (1, 1))])
def test_a_large_overlay_is_shrunk_with_its_mask(shape, shrunk):
    mask = np.zeros(shape, np.uint8)
    mask[:, shape[1] // 2 :] = 255
    picture = pictures.overlay(np.zeros((*shape, 3), np.uint8), mask, side=400)
    assert picture.shape == (*shrunk, 3)
    np.testing.assert_array_equal(picture[len(picture) // 2, :, 0] > 100, np.arange(shrunk[1]) >= shrunk[1] // 2)


def test_a_crop_shows_only_its_own_object():
    own = np.tri(20, 30, dtype=bool)
    picture = pictures.crop(PHOTO, FoundObject(5, 10, 30, 20, own.sum(), 1, own), np.full((128, 96), 100, np.uint8))
    np.testing.assert_array_equal(picture, np.dstack([PHOTO[10:30, 5:35], np.full((20, 30), 100)]) * own[..., None])


def test_a_jpeg_carries_its_origin_and_is_replaced_by_the_same_rule(tmp_path):
    path, profile = tmp_path / "sub/a.jpg", b"." * 16 + b"RGB " + b"." * 5000
    for _ in range(2):
        write_picture(path, numbered(5), ORIGIN, icc_profile=profile)
    photo = read_photo(path)
    assert inspect_picture(path) == Ours(ORIGIN) and is_our_picture(path)
    assert Image.open(path).format == "JPEG" and number_of(photo.rgb) == 5 and photo.icc_profile == profile
    with pytest.raises(UserError, match="another model"):
        check_pictures([tmp_path / "b.jpg"], lambda _: Origin("other"), roots=[tmp_path])
    for comment, reason in ((Image.open(path).info["comment"], "edited"), (b"[1]", "not written by")):
        Image.fromarray(PHOTO).save(path, comment=comment)
        with pytest.raises(UserError, match=reason):
            write_picture(path, PHOTO, ORIGIN)


@pytest.mark.parametrize(
    ("times", "shown", "duration"),
    [([0, 0.04, 2.5, 62.5], [0, 0.04, 2.5, 62.5], 122.5), ([None] * 3, [0, 0.5, 1], 1.5)],
)
def test_a_clip_keeps_its_frames_times_and_colours(tmp_path, times, shown, duration):
    with ClipWriter(path := tmp_path / "a.tmp") as clip:
        for index, seconds in enumerate(times):
            picture = numbered(index, (47, 71))
            picture[24:] = (40, 200, 90)
            clip.add(picture.repeat(2, 0).repeat(2, 1) if index == 2 else picture, seconds)
    frames = list(read_frames(path))
    assert [(number_of(frame.rgb), frame.seconds) for frame in frames] == list(enumerate(shown))
    assert np.abs(frames[0].rgb[30:40, 8:56].mean((0, 1)) - (40, 200, 90)).max() < 5
    with av.open(path) as container:
        codec = container.streams[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("vp9", "yuv420p", 48, 72)
        assert container.duration == duration * av.time_base


def test_a_clip_with_no_frame_or_no_folder(tmp_path):
    with ClipWriter(tmp_path / "a.webm"):
        pass
    assert not list(tmp_path.iterdir())
    with pytest.raises(UserError, match="Cannot write a clip"), ClipWriter(tmp_path / "nowhere/a.webm") as clip:
        clip.add(PHOTO, 0)

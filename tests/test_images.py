"""Every kind of photo, mask and map file gives the same arrays as its ordinary twin."""

import base64
import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, TiffImagePlugin

from input_pipeline.arrays import detached
from input_pipeline.errors import UserError
from input_pipeline.image_files import Encoded
from input_pipeline.images import image_size, pixel_count, png_text, read_image, read_map, read_photo, write_png
from input_pipeline.masks import Meaning
from input_pipeline.parallel import thread_map

pytestmark = pytest.mark.filterwarnings("error")

RGB = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
GREY = RGB[..., 0].copy()
SHAPE = np.hypot(*(np.mgrid[:24, :40] - 11)) < 9
ONES = SHAPE.astype(np.uint8)


def saved(path, image, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


def coloured(colour, background=(0, 0, 0)):
    return np.where(SHAPE[..., None], colour, background).astype(np.uint8)


@pytest.mark.parametrize("file_format", ["PNG", "WEBP", "TIFF", "BMP"])
def test_format_comes_from_content(tmp_path, file_format):
    path = saved(tmp_path / "a.JPG", RGB, format=file_format, lossless=True)
    np.testing.assert_array_equal(read_image(path), RGB)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_photo_modes_equal_their_rgb_twin(tmp_path, mode):
    image = Image.fromarray(RGB).convert(mode)
    for source in (image, saved(tmp_path / "a.tif", image)):
        np.testing.assert_array_equal(read_image(source), image.convert("RGB"))


def test_palette_with_transparency_reads_without_a_warning(tmp_path):
    path = saved(tmp_path / "a.png", paletted(ONES, [(9, 8, 7), (1, 2, 3)]), transparency=bytes([10, 200]))
    np.testing.assert_array_equal(read_image(path), coloured((1, 2, 3), (9, 8, 7)))


@pytest.mark.parametrize("extension", ["png", "tif"])
def test_16_bits_are_scaled(tmp_path, extension):
    grey = saved(tmp_path / f"grey.{extension}", GREY.astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_image(grey), np.dstack([GREY] * 3))
    np.testing.assert_array_equal(read_map(grey), GREY)
    cv2.imwrite(str(tmp_path / f"rgb.{extension}"), RGB[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_image(tmp_path / f"rgb.{extension}"), RGB)


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(9))
def test_exif_rotation_matches_a_viewer(tmp_path, extension, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = saved(tmp_path / f"a.{extension}", RGB, exif=exif)
    with Image.open(path) as image:
        shown = np.asarray(ImageOps.exif_transpose(image))
    assert (
        shown.shape[:2] == ((40, 24) if orientation > 4 else (24, 40)) == image_size(path) == Meaning().read(path).shape
    )
    np.testing.assert_array_equal(read_image(path), shown)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(detached(image)), shown)
        np.testing.assert_array_equal(read_image(image), shown)


def test_photo_arrays():
    for array in (RGB, RGB / 255, (RGB / 255).astype(np.float16), RGB.astype(np.uint16) * 257, np.dstack([RGB, GREY])):
        np.testing.assert_array_equal(read_image(array), RGB)
    np.testing.assert_array_equal(read_image(RGB.transpose(2, 0, 1)), RGB)
    for array in (GREY, GREY[..., None], GREY[None]):
        np.testing.assert_array_equal(read_image(array), np.dstack([GREY] * 3))
    assert read_image(RGB[:1, :1]).shape == (1, 1, 3)


@pytest.mark.parametrize(
    "source",
    [RGB[..., :2], RGB[None], RGB[:0], GREY[0], RGB * 1.0, RGB.astype(int), np.full((4, 4), np.nan), [1]],
)
def test_other_arrays_are_refused(source):
    with pytest.raises(UserError):
        read_image(source)


MASKS = {
    "0/255": ONES * 255,
    "0/1": ONES,
    "0/100": ONES * 100,
    "labels": ONES * (1 + (np.arange(24)[:, None] > 10)).astype(np.uint8),
    "1-bit": SHAPE,
    "16-bit": ONES.astype(np.uint16) * 65535,
    "16-bit 0/1": ONES.astype(np.uint16),
    "16-bit 0/255": ONES.astype(np.uint16) * 255,
    "white": coloured((255, 255, 255)),
    "rgb 0/1": coloured((1, 1, 1)),
    "red": coloured((255, 0, 0)),
    "dark blue": coloured((0, 0, 128)),
    "opaque rgba": coloured((255, 255, 255, 255), (0, 0, 0, 255)),
    "alpha on black": coloured((0, 0, 0, 255), (0, 0, 0, 0)),
    "alpha on white": coloured((255, 255, 255, 255), (255, 255, 255, 0)),
    "grey and alpha": Image.fromarray(np.dstack([GREY, ONES * 255])),
    "palette": paletted(ONES, [(0, 0, 0), (128, 0, 0)]),
    "palette, white first": paletted(1 - ONES, [(255, 255, 255), (0, 0, 0)]),
    "palette, all black": paletted(ONES, [(0, 0, 0), (0, 0, 0)]),
    "palette, colour map": paletted(ONES, [(68, 1, 84), (253, 231, 36)]),
}


@pytest.mark.parametrize("kind", MASKS)
def test_mask_kinds_give_the_same_foreground(tmp_path, kind):
    for source in (MASKS[kind], saved(tmp_path / "m.png", MASKS[kind])):
        mask = Meaning().read(source)
        assert mask.dtype == bool
        np.testing.assert_array_equal(mask, SHAPE)


@pytest.mark.parametrize("array", [SHAPE * 1.0, SHAPE * 255.0, SHAPE * 0.8 + 0.1, SHAPE * 1, ONES[..., None]])
def test_mask_arrays(array):
    np.testing.assert_array_equal(Meaning().read(array), SHAPE)


@pytest.mark.parametrize("pixels", [ONES * 255, coloured((255, 0, 0))])
def test_jpeg_ringing_is_not_foreground(tmp_path, pixels):
    path = saved(tmp_path / "m.jpg", pixels, quality=90, subsampling=0)
    assert read_map(path)[~SHAPE].any()
    np.testing.assert_array_equal(Meaning().read(path), SHAPE)


@pytest.mark.parametrize("name", ["m.jpg", "m.png"])
def test_nearly_black_mask_is_empty(tmp_path, name):
    assert not Meaning().read(saved(tmp_path / name, GREY % 4)).any()


@pytest.mark.parametrize("value", [0, 1, 255])
def test_constant_masks(tmp_path, value):
    assert (Meaning().read(saved(tmp_path / "m.png", np.full((3, 3), value, np.uint8))) == (value > 0)).all()


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_grey_levels_agree_with_opencv(tmp_path, mode):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    path = saved(tmp_path / "m.png", Image.fromarray(ramp).convert(mode))
    reference = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    np.testing.assert_array_equal(Meaning().read(path), reference > 128)
    np.testing.assert_array_equal(read_map(path), reference)


def test_maps_are_rounded_and_never_stretched(tmp_path):
    dim = GREY // 8
    floats = (dim / 255).astype(np.float32)
    for source in (dim, floats, dim.astype(int), np.dstack([dim] * 3), saved(tmp_path / "p.tif", floats)):
        np.testing.assert_array_equal(read_map(source), dim)
    np.testing.assert_array_equal(read_map(SHAPE), ONES * 255)
    with pytest.raises(UserError, match=r"\[0, 1\]"):
        read_map(floats - 3)


@pytest.mark.parametrize("reader", [read_image, Meaning().read, read_map])
def test_bad_files_are_named(tmp_path, reader):
    for name in ("cut.jpg", "cut.png", "cut.webp", "cut.bmp"):
        data = saved(tmp_path / name, RGB).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    (tmp_path / "empty.png").touch()
    for path in [*tmp_path.iterdir(), tmp_path / "missing.png"]:
        with pytest.raises(UserError, match=path.name):
            reader(path)


def png_claiming(path, width, height):
    data = saved(path, GREY).read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    return path


def test_size_limit_is_judged_from_the_header(tmp_path):
    assert image_size(png_claiming(tmp_path / "big.png", 19_000, 10_000)) == (10_000, 19_000)
    for side in (15_000, 60_000):
        with pytest.raises(UserError, match=r"huge.png.*200 megapixels"):
            read_image(png_claiming(tmp_path / "huge.png", side, side))


def test_write_png_round_trips_from_threads(tmp_path):
    def round_trip(numbered):
        path = tmp_path / f"{numbered[0]}.png"
        write_png(path, numbered[1])
        return np.array_equal(read_image(path), read_image(numbered[1]))

    assert all(thread_map(round_trip, enumerate([GREY, RGB, np.dstack([RGB, GREY])] * 5)))
    with pytest.raises(UserError, match="nowhere"):
        write_png(tmp_path / "nowhere" / "a.png", GREY)


# 96x64, red on the left and blue on the right, with the rotation of a phone held upright.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAAG8AAgAAAAACNAABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAJttZGF0AAAAaygBrxOAeSRFyL//9iVH/7c+eH3dNPBLP/njZ9+Jul/4eAe/E3LgIDYicfjDlsEl"
    "jSHWkwdjgDLonWC9zRObbSvy6mIFhX70sdgf5WQdHxvjxR23q/Wu9oh27yxJ4e8lIEKSXiB9S6auwsqAAAAABkV4aWYAAE1NACoAAAAIAAEBEgAD"
    "AAAAAQAGAAAAAAAA"
)


def test_heic_is_read_upright_and_once(tmp_path):
    (path := tmp_path / "IMG_1.HEIC").write_bytes(HEIC)
    photo = read_image(path)
    assert photo.shape[:2] == image_size(path) == (96, 64)
    np.testing.assert_allclose([photo[10, 30], photo[-10, 30]], [(200, 40, 40), (40, 40, 200)], atol=6)
    with pytest.raises(UserError, match="cut"):
        read_image(Encoded("cut", HEIC[:-40]))


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("twin", [GREY, RGB], ids=["grey", "colour"])
def test_deep_photos_equal_their_8_bit_twin(tmp_path, extension, twin):
    def through_file(samples):
        cv2.imwrite(path := str(tmp_path / f"a.{extension}"), samples[..., ::-1] if samples.ndim == 3 else samples)
        return read_image(path).astype(int)

    deep = twin.astype(np.uint16)
    for factor in (1, 4, 16, 64, 256):
        np.testing.assert_array_equal(through_file(deep * factor), read_image(twin))
    np.testing.assert_array_equal(through_file(deep // 16 * 257), read_image(twin // 16))  # Dark, and left so.
    for offset in (8000, 32_600, 51_200):  # A thermal camera's narrow band.
        np.testing.assert_allclose(through_file(deep * 2 + offset), read_image(twin), atol=2)


def test_a_stuck_pixel_does_not_flatten_a_thermal_photo():
    band = np.tile(GREY, (4, 4)).astype(np.uint16) + 30_000
    band[0, :2] = 0, 65535
    assert len(np.unique(read_image(band))) > 200


def test_float_and_many_band_tiffs(tmp_path):
    cv2.imwrite(path := str(tmp_path / "a.tif"), RGB[..., ::-1] / np.float32(255), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    np.testing.assert_array_equal(read_image(path), RGB)
    assert pixel_count(path) == GREY.size
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: 4, 257: 2, 258: (8,) * 5, 259: 1, 262: 1, 273: 0, 277: 5, 278: 2, 279: 40, 338: (0,) * 4})
    with open(path, "wb") as file:
        tags.save(file)
        file.write(bytes(40))
    with pytest.raises(UserError, match="5 bands") as raised:
        read_image(path)
    assert raised.value.paths == (path,)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_a_jpeg_needs_its_pixels_but_not_its_end_marker(tmp_path, options):
    data = saved(tmp_path / "a.jpg", RGB, **options).read_bytes()
    for trailer in (b"", b"\0\0panorama\0\xff\x19" + bytes(40)):
        np.testing.assert_array_equal(read_image(Encoded("a", data[:-2] + trailer)), read_image(tmp_path / "a.jpg"))
    for missing in (6, 20, 60, 200):
        with pytest.raises(UserError, match="damaged"):
            read_image(Encoded("a", data[:-missing]))


def test_a_photo_keeps_its_transparency_profile_and_frame_count(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    write_png(tmp_path / "a.png", np.dstack([RGB, GREY]), {"Software": "é"}, profile)
    np.testing.assert_equal(tuple(read_photo(tmp_path / "a.png")), (RGB, GREY, profile, 1))
    assert png_text(tmp_path / "a.png") == {"Software": "é"} and png_text(tmp_path / "missing.png") == {}
    more = {"save_all": True, "append_images": [Image.fromarray(255 - RGB)]}
    for extension, frames in {"gif": 2, "tif": 2, "webp": 2, "png": 2, "mpo": 1}.items():
        assert read_photo(saved(tmp_path / f"b.{extension}", RGB, **more))[1:] == (None, None, frames)


@pytest.mark.parametrize("extension", ["png", "jpg", "tif"])
def test_reading_neither_obeys_nor_changes_pillows_limit(tmp_path, monkeypatch, extension):
    path = saved(tmp_path / f"a.{extension}", RGB)
    expected, filters = read_image(path), list(warnings.filters)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert all(np.array_equal(photo, expected) for photo in thread_map(read_image, [path] * 4))
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (100, filters)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)

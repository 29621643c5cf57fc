"""Videos, animations and stacks, as cameras and editors write them."""

import contextlib
import io
import itertools
import tracemalloc

import av
import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from input_pipeline import video
from input_pipeline.errors import UserError
from input_pipeline.folders import list_images
from input_pipeline.frames import is_clip, read_frames
from input_pipeline.images import read_photo
from tests.clips import SHAPE, number_of, numbered, write_clip

B_FRAMES = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"
FAST_START = {"movflags": "faststart"}
KINDS = {
    "a.mp4": ("libx264", {"x264-params": B_FRAMES}),
    "open.MOV": ("libx264", {"x264-params": f"{B_FRAMES}:open-gop=1"}),
    "refresh.mp4": ("libx264", {"x264-params": "keyint=8:intra-refresh=1:bframes=0:scenecut=0"}),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=12:scenecut=0:log-level=none:pools=none", "preset": "ultrafast"}),
    "mjpeg.avi": ("mjpeg", {}),
    "xvid.avi": ("mpeg4", {"bf": "2"}),
    "h264.avi": ("libx264", {"x264-params": "keyint=12:bframes=0"}),
    "reordered.avi": ("libx264", {"x264-params": B_FRAMES}),
    "a.mkv": ("libx264", {"x264-params": B_FRAMES}),
    "a.webm": ("libvpx-vp9", {"g": "12", "deadline": "realtime"}),
    "a.mts": ("libx264", {"x264-params": B_FRAMES}),
    "a.wmv": ("wmv2", {}),
}


def summary(frames):
    return [(frame.index, frame.seconds, number_of(frame.rgb)) for frame in frames]


def until_error(path, match, **options):
    frames = []
    with pytest.raises(UserError, match=match) as error:
        frames.extend(read_frames(path, **options))
    assert path.name in str(error.value)
    return frames


def write_pages(path, pages, **options):
    first, *rest = (Image.fromarray(page) for page in pages)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize("name", KINDS)
def test_sampled_frames_are_those_of_a_whole_reading(tmp_path, name):
    codec, options = KINDS[name]
    path = write_clip(tmp_path / name, 60, codec, options=options)
    whole = list(read_frames(path))
    assert is_clip(path) and summary(whole) == [(index, index / 10, index) for index in range(60)]
    for step, start in [(3, 0), (11, 0), (23, 0), (1, 47), (7, 30), (100, 0), (100, 1)]:
        frames = list(read_frames(path, step / 10, start))
        expected = [frame for frame in whole[::step] if frame.index >= start]
        np.testing.assert_equal(frames, expected)


def test_little_is_decoded_for_few_frames(tmp_path, monkeypatch):
    path, decoded, decode = write_clip(tmp_path / "a.mp4", 60, options=KINDS["a.mp4"][1]), [], video._Video._decode

    def counting(*args):
        decoded.extend(frames := decode(*args))
        return frames

    monkeypatch.setattr(video._Video, "_decode", counting)
    assert [frame.index for frame in read_frames(path, 2.4)] == [0, 24, 48] and len(decoded) == 3
    decoded.clear()
    assert [frame.index for frame in read_frames(path, 1.1)][:2] == [0, 11] and len(decoded) < 36


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
def test_times_are_true_at_a_varying_rate_and_a_late_start(tmp_path, name):
    times = [0, 40, 80, 500, 540, 1000, 3200, 3300, 4000]
    path = write_clip(tmp_path / name, len(times), stamps=[5000 + time for time in times])
    assert summary(read_frames(path)) == [(index, time / 1000, index) for index, time in enumerate(times)]
    assert [frame.index for frame in read_frames(path, 1)] == [0, 5, 6, 8]


def test_frames_that_an_editor_trimmed_off_are_not_shown(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 20, stamps=range(-500, 1500, 100))
    assert summary(read_frames(path, 0.5)) == [(0, 0, 5), (5, 0.5, 10), (10, 1, 15)]


@pytest.mark.parametrize(("degrees", "mirrored"), list(itertools.product([0, 90, 180, 270], [False, True])))
def test_frames_are_upright(tmp_path, degrees, mirrored):
    stored = numbered(3)
    path = write_clip(tmp_path / "a.mov", [stored] * 2, prepare=lambda s: s.set_display_rotation(degrees, mirrored))
    expected = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    for frame in read_frames(path):
        assert frame.rgb.shape == expected.shape and np.abs(frame.rgb - expected.astype(int)).mean() < 4


def test_pixels_are_made_square_before_the_turn(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = 2
        stream.set_display_rotation(90)

    (frame,) = read_frames(write_clip(tmp_path / "a.mp4", [numbered(5)], prepare=prepare))
    assert frame.rgb.shape == (128, 48, 3) and number_of(np.rot90(frame.rgb, -1)) == 5


@pytest.mark.parametrize(
    ("red", "blue", "stated", "is_full", "width"),
    [
        (0.2126, 0.0722, 1, False, 64),
        (0.2126, 0.0722, 1, True, 64),
        (0.299, 0.114, 6, False, 1280),
        (0.2627, 0.0593, 9, False, 64),
        (0.2126, 0.0722, 2, False, 1280),
        (0.299, 0.114, 2, False, 64),
    ],
)
def test_colours_follow_the_stated_matrix_and_range(tmp_path, red, blue, stated, is_full, width):
    colour = np.array([40, 200, 90])
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = np.array([(colour[2] - luma) / (2 - 2 * blue), (colour[0] - luma) / (2 - 2 * red)])
    levels = [luma, *(128 + chroma)] if is_full else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    planes = np.repeat(np.rint(levels), [16 * width, 4 * width, 4 * width]).astype(np.uint8).reshape(24, width)

    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = stated, 1 + is_full

    frames = [av.VideoFrame.from_ndarray(planes, "yuv420p")]
    (frame,) = read_frames(write_clip(tmp_path / "a.mp4", frames, options={"qp": "0"}, prepare=prepare))
    assert np.abs(frame.rgb - colour).max() <= 3


def test_a_phones_hdr_video_looks_like_ordinary_video(tmp_path):
    stored = av.VideoFrame(64, 48, "yuv420p10le")
    for plane, level in zip(
        stored.planes, (400, 432, 573), strict=True
    ):  # The colour below, as BT.2408 puts it in HLG.
        np.frombuffer(plane, np.uint16)[:] = level

    def prepare(stream):
        codec = stream.codec_context
        codec.pix_fmt, codec.colorspace, codec.color_primaries, codec.color_trc = "yuv420p10le", 9, 9, 18

    first, second = read_frames(write_clip(tmp_path / "a.mov", [stored] * 2, options={"qp": "0"}, prepare=prepare))
    assert np.abs(second.rgb - np.array([150, 100, 60])).max() <= 4 and not np.shares_memory(first.rgb, second.rgb)


@pytest.mark.parametrize("name", ["a.mp4", "mjpeg.avi", "h264.avi", "a.mkv"])
@pytest.mark.parametrize("within_a_packet", [False, True])
def test_a_video_cut_short_gives_the_frames_that_it_has(tmp_path, name, within_a_packet):
    codec, options = KINDS[name]
    path = write_clip(tmp_path / name, 60, codec, options=options, muxing=FAST_START if name == "a.mp4" else {})
    with av.open(str(path)) as container:
        packet = list(container.demux())[36]
    path.write_bytes(path.read_bytes()[: packet.pos + packet.size // 2 * within_a_packet])
    assert summary(until_error(path, "cut short")) == [(index, index / 10, index) for index in range(36)]
    assert [frame.index for frame in until_error(path, "after 36 frames", every=2)] == [0, 20]


def test_recordings_that_state_no_length_are_whole(tmp_path):
    for name, muxing in {"a.mkv": {"live": "1"}, "a.mp4": {"movflags": "frag_keyframe+empty_moov"}}.items():
        path = write_clip(tmp_path / name, options=KINDS[name][1], muxing=muxing)
        assert summary(read_frames(path, 1.3)) == [(0, 0, 0), (13, 1.3, 13), (26, 2.6, 26)]


def test_a_camera_may_change_its_size_and_reset_its_clock(tmp_path):
    parts = [
        write_clip(tmp_path / "a.ts", [numbered(n, (48, side))] * 3).read_bytes() for n, side in ((1, 64), (2, 88))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    frames = []
    with contextlib.suppress(UserError):  # FFmpeg may take the joint for damage.
        frames.extend(read_frames(tmp_path / "a.ts"))
    assert [frame.seconds for frame in frames] == [index / 10 for index in range(len(frames))]
    assert [(number_of(frame.rgb), frame.rgb.shape[1]) for frame in (frames[0], frames[-1])] == [(1, 64), (2, 88)]


def test_a_video_is_never_loaded_whole(tmp_path):
    path, size = write_clip(tmp_path / "a.mp4", 3), 2**24
    path.write_bytes(path.read_bytes() + size.to_bytes(4) + b"free" + bytes(size - 8))
    tracemalloc.start()
    try:
        assert is_clip(path) and len(list(read_frames(path))) == 3
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()


def test_a_damaged_frame_costs_no_others(tmp_path):
    path = write_clip(tmp_path / "a.avi", 9, "mjpeg")
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux())[4])
    path.write_bytes(path.read_bytes().replace(packet, bytes(len(packet))))
    assert summary(until_error(path, "damaged")) == [(index, index / 10, index) for index in range(9) if index != 4]


def test_what_is_no_video_is_named(tmp_path):
    whole = write_clip(tmp_path / "whole.mp4").read_bytes()
    for name, content in {"empty.mp4": b"", "text.avi": b"hello", "no_index.mp4": whole[: len(whole) // 2]}.items():
        (path := tmp_path / name).write_bytes(content)
        assert is_clip(path) and not until_error(path, "not a video of a known format, or was cut short")
    assert not until_error(tmp_path / "missing.mp4", "No such file")
    with av.open(str(tmp_path / "sound.mov"), "w") as container:
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        sound.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000, layout="mono").encode(sound))
    assert not until_error(tmp_path / "sound.mov", "no picture track")


def test_a_playlist_under_a_videos_name_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "other.ts")
    playlists = {
        "concat.mp4": "ffconcat version 1.0\nfile other.ts\n",
        "hls.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:3,\nother.ts\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        (path := tmp_path / name).write_text(text)
        with av.open(name) as container:  # Left to itself, FFmpeg follows it.
            assert next(container.decode(video=0))
        assert not until_error(path.rename(path.with_suffix(".mov")), "not a video")
    write_clip(tmp_path / "b.mp4", 2).rename("concat:other.ts")
    assert len(list(read_frames("concat:other.ts"))) == 2


def test_a_title_in_an_old_encoding_and_a_wrong_extension_do_not_matter(tmp_path):
    path = write_clip(tmp_path / "a.avi", 3, "mjpeg", prepare=lambda s: s.container.metadata.update(title="Wald_"))
    (renamed := tmp_path / "a.gif").write_bytes(path.read_bytes().replace(b"Wald_", b"Wald\xe4"))
    assert is_clip(renamed) and len(list(read_frames(renamed))) == 3


@pytest.mark.parametrize("extension", ["gif", "png", "webp"])
def test_animations_have_their_own_times(tmp_path, extension):
    path = write_pages(tmp_path / f"a.{extension}", map(numbered, range(4)), duration=[50, 1000, 200, 30])
    assert is_clip(path) and summary(list(read_frames(path))) == [(0, 0, 0), (1, 0.05, 1), (2, 1.05, 2), (3, 1.25, 3)]
    assert summary(read_frames(path, 1)) == [(0, 0, 0), (2, 1.05, 2)]


def test_a_stack_is_read_whole_and_as_deep_photos_are(tmp_path):
    pages = [numbered(index).astype(np.uint16) << 4 for index in range(3)]  # From a 12-bit sensor.
    write_pages(tmp_path / "grey.tif", [page[..., 0] for page in pages])
    cv2.imwritemulti(str(tmp_path / "colour.tif"), pages)
    for name in ("grey.tif", "colour.tif"):
        frames = list(read_frames(tmp_path / name, every=5))
        assert is_clip(tmp_path / name)
        np.testing.assert_equal(frames, [(index, None, numbered(index)) for index in range(3)])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("extension", ["gif", "tif"])
def test_an_animation_or_stack_cut_short_gives_the_frames_that_it_has(tmp_path, extension):
    path = write_pages(tmp_path / f"a.{extension}", map(numbered, range(6)))
    content = path.read_bytes()
    for end in (len(content) * 3 // 4, -1 if extension == "gif" else len(content) // 2):
        path.write_bytes(content[:end])
        frames = until_error(path, "cut short")
        assert is_clip(path) and len(frames) >= 2
        assert [number_of(frame.rgb) for frame in frames] == list(range(len(frames)))


def test_previews_do_not_make_a_photo_a_clip(tmp_path):
    photo = numbered(1)
    write_pages(tmp_path / "phone.jpg", [photo, photo[::2, ::2]], format="MPO")
    write_pages(tmp_path / "pyramid.tif", [photo, photo[::2, ::2], photo[::4, ::4]])
    with TiffImagePlugin.AppendingTiffWriter(marked := io.BytesIO()) as writer:
        for page, kind in ((photo, 0), (photo[:40, :40], 1)):
            Image.fromarray(page).save(writer, "TIFF", tiffinfo={254: kind})
            writer.newFrame()
        (tmp_path / "thumbnail.tif").write_bytes(marked.getvalue())
    write_pages(tmp_path / "still.gif", [photo])
    for path in tmp_path.iterdir():
        assert not is_clip(path) and read_photo(path).frames == 1 and read_photo(path).rgb.shape[:2] == SHAPE
    (tmp_path / "broken.jpg").write_bytes(b"hello")
    assert not is_clip(tmp_path / "broken.jpg")
    assert is_clip(write_pages(tmp_path / "sizes.tif", [photo, photo[:36, :48]]))


def test_a_video_leaves_the_key_of_its_photo_alone(tmp_path, caplog):
    for name in ("a.JPG", "a.MOV", "b.mp4", "c.mxf"):
        (tmp_path / name).touch()
    listing = {key: path.name for key, path in list_images(tmp_path, videos=True).items()}
    assert listing == {"a": "a.JPG", "a.MOV": "a.MOV", "b": "b.mp4"}
    assert "c.mxf" in caplog.text and "b.mp4" not in caplog.text


@pytest.mark.parametrize("every", [0, -1, float("nan"), float("inf")])
def test_a_wrong_interval_is_refused_at_once(every):
    with pytest.raises(UserError, match="--every"):
        read_frames("a.mp4", every)

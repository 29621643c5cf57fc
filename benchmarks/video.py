"""Times the reading of 1080p video, and compares the peak memory of `cod predict` on a short clip and a long one.

    python -m benchmarks.video [--photo=FILE] [--model=fast] [--minutes 1 10] [--every=2] [--only=speed|memory]

Two seconds of a pan across the photo, or across noise, are encoded as a camera would: H.264 at 30 frames and 16 Mbit
a second, with two B-frames in three and a key frame each second. Longer clips repeat those packets, and take 120 MB
of the temporary folder a minute.
"""

import argparse
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.commands import measure
from benchmarks.memory import peak_bytes
from cod_jax.inference.pictures import CLIP_SIDE, overlay
from cod_jax.storage.clips import ClipWriter
from input_pipeline.frames import read_frames
from input_pipeline.images import read_image

HEIGHT, WIDTH, RATE, FRAMES = 1080, 1920, 30, 60
CAMERA = {"preset": "superfast", "b": "16M", "x264-params": f"keyint={RATE}:scenecut=0:bframes=2:b-adapt=0:b-pyramid=0"}


def encode_pan(photo: np.ndarray, path: Path) -> None:
    scene = cv2.resize(photo, (WIDTH + 3 * FRAMES, HEIGHT + FRAMES), interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(0).integers(0, 8, (HEIGHT + 7 * FRAMES, WIDTH, 3), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, options=CAMERA)
        stream.codec_context.height, stream.codec_context.width = HEIGHT, WIDTH
        for index in range(FRAMES):
            picture = cv2.add(scene[index:, 3 * index :][:HEIGHT, :WIDTH], grain[7 * index :][:HEIGHT])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def repeated(source: Path, seconds: float) -> Path:
    path = source.with_name(f"{seconds:g}s.mp4")
    with av.open(path, "w") as output:
        for turn in range(round(seconds * RATE / FRAMES)):
            with av.open(source) as container:
                stream = output.streams[0] if turn else output.add_stream_from_template(container.streams[0])
                for packet in (packet for packet in container.demux() if packet.size):
                    shift = turn * FRAMES * packet.duration
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)
    return path


def report_speed(source: Path) -> None:
    for every, seconds in ((None, 6), (0.1, 10), (0.5, 20), (1, 60), (2.3, 60)):
        clip = repeated(source, seconds)
        started, spent = time.perf_counter(), time.process_time()
        count = sum(1 for _ in read_frames(clip, every))
        report(f"Reading with every={every}", count, started, spent)
    frames = list(read_frames(source))
    mask = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (WIDTH // 2, HEIGHT // 2), HEIGHT // 4, 255, -1)
    started, spent = time.perf_counter(), time.process_time()
    with ClipWriter(source.with_name("overlay.webm")) as writer:
        for frame in frames:
            writer.add(overlay(frame.rgb, mask, side=CLIP_SIDE), frame.seconds)
    report("Drawing and encoding the overlay", len(frames), started, spent)


def report_memory(source: Path, lengths: list[float], options: list[str]) -> None:
    for minutes in [0.1, *lengths]:  # The first fills the caches.
        clip = repeated(source, 60 * minutes)
        outputs = [f"--out={clip.stem}", "--overlay", f"--table={clip.stem}.csv", f"--gallery={clip.stem}.html"]
        result = measure(["-m", "cod_jax", "predict", clip.name, *options, *outputs], source.parent, 1)
        print(f"cod predict, {minutes:g} minutes: {result}", flush=True)
        clip.unlink()
    print(f"No peak reads below this process's own, {peak_bytes() // 2**20} MiB.")


def report(what: str, count: int, started: float, spent: float) -> None:
    rate, cost = count / (time.perf_counter() - started), 1000 * (time.process_time() - spent) / count
    print(f"{what}: {rate:.0f} frames a second, {cost:.1f} ms of CPU each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photo")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--minutes", nargs="+", type=float, default=[1, 10])
    parser.add_argument("--every", default="2")
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
    model = Path(arguments.model).absolute() if Path(arguments.model).exists() else arguments.model
    with tempfile.TemporaryDirectory() as temporary:
        source = Path(temporary, "pan.mp4")
        encode_pan(read_image(arguments.photo) if arguments.photo else noise, source)
        if arguments.only != "speed":
            report_memory(source, arguments.minutes, [f"--model={model}", f"--every={arguments.every}"])
        if arguments.only != "memory":
            report_speed(source)


if __name__ == "__main__":
    main()

"""Transcoding against `xargs -P ffmpeg`, random reads before and after, memory, and the no-op check.

`python -m scripts.benchmarks.video [long short reads memory unchanged]` runs the parts named, by default all.
"""

import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np

from seatrial.config.dataset import DatasetLayout, DatasetSettings, GeneratorSettings
from seatrial.dataset import state
from seatrial.dataset.manifest import Manifest, scan
from seatrial.dataset.record import DatasetRecord
from seatrial.dataset.request import DatasetRequest
from seatrial.dataset.scenes import Scene, write_av1
from seatrial.dataset.workers import available_cores
from seatrial.video.encoding import Encoding
from seatrial.video.writer import x264_options

FOOTAGE = Path("/usr/lib/python3/dist-packages/imageio/resources/images/cockatoo.mp4")
"""720p, from Debian's python3-imageio."""
HD = (1280, 720)
CORES = available_cores()
REPEATS = 3
SEATRIAL = Path(sys.executable).with_name("seatrial")


def make_clips(folder: Path, count: int, size: tuple[int, int], frames: int, loops: int = 1) -> Path:
    """AV1 with a key frame every 160 frames: real footage if it is installed, else generated scenes."""
    folder.mkdir()
    if FOOTAGE.exists():
        with av.open(str(FOOTAGE)) as container:
            decoded = itertools.islice(container.decode(video=0), frames)
            images = (frame.to_ndarray(width=size[0], height=size[1], format="rgb24") for frame in decoded)
            write_av1(images, folder / "0.mp4", size, 30)
    else:
        write_av1(Scene(GeneratorSettings(size=size, frames=frames), 0).frames(), folder / "0.mp4", size, 30)
    if loops > 1:
        once = (folder / "0.mp4").rename(folder.with_suffix(".mp4"))
        repeat = ["-stream_loop", str(loops - 1), "-i", once, "-c", "copy", folder / "0.mp4"]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *repeat], check=True)
    for index in range(1, count):
        # Identical files would be encoded once, so each gets a padding box of its own.
        padding = (16).to_bytes(4) + b"free" + index.to_bytes(8)
        (folder / f"{index}.mp4").write_bytes((folder / "0.mp4").read_bytes() + padding)
    return folder


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def transcode(source: Path, output: Path) -> None:
    # With bytecode cached from the first run on, as in an ordinary installation.
    cached = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(source.parent / "bytecode"),
    }
    subprocess.run([SEATRIAL, "transcode", source, output], check=True, stdout=subprocess.DEVNULL, env=cached)


def ffmpeg_loop(processes: int, threads: int) -> Callable[[Path, Path], None]:
    def run(source: Path, output: Path) -> None:
        options = [word for key, value in x264_options(Encoding()).items() for word in (f"-{key}", value)]
        limit = ["-threads", str(threads)]
        command = [
            "ffmpeg",
            "-nostdin",
            "-v",
            "error",
            *limit,
            "-i",
            f"{source}/{{}}",
            "-an",
            "-c:v",
            "libx264",
        ]
        command += [*options, *limit, "-vsync", "passthrough", f"{output}/{{}}"]
        names = "\n".join(path.name for path in source.iterdir())
        subprocess.run(
            ["xargs", "-P", str(processes), "-I", "{}", *command], input=names, text=True, check=True
        )

    return run


def race(title: str, source: Path, target: float) -> None:
    """Each loop runs once; then the best one and Seatrial take turns, and each one's best time counts."""

    def timed(run: Callable[[Path, Path], None]) -> tuple[float, float]:
        with tempfile.TemporaryDirectory(dir=source.parent) as output:
            before = sum(os.times()[2:4])
            return seconds(lambda: run(source, Path(output))), sum(os.times()[2:4]) - before

    loops = [(CORES, 1), (CORES, 0), (2 * CORES, 1), (1, 0)]
    first, best = min((timed(ffmpeg_loop(*loop)), loop) for loop in loops)
    turns = [(timed(transcode), timed(ffmpeg_loop(*best))) for _ in range(REPEATS)]
    (ours, our_cpu), (theirs, their_cpu) = min(a for a, _ in turns), min(first, *(b for _, b in turns))
    print(
        f"{title}: {theirs / ours:.2f}x ffmpeg ({ours:.2f} s, {our_cpu:.1f} s of CPU; "
        f"-P {best[0]} -threads {best[1]}: {theirs:.2f} s, {their_cpu:.1f} s of CPU); target {target}x"
    )


def long(work: Path) -> None:
    race(
        f"{2 * CORES} clips of 840 frames at 720p", make_clips(work / "in", 2 * CORES, HD, 280, loops=3), 1.0
    )


def short(work: Path) -> None:
    race(
        f"{40 * CORES} clips of 32 frames at 256x256",
        make_clips(work / "in", 40 * CORES, (256, 256), 32),
        1.5,
    )


def read_frames(path: Path, indices: list[int]) -> list[np.ndarray]:
    """As a loader does: open, seek, decode up to the frame, convert to RGB; one thread."""
    images = []
    for index in indices:
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            wanted = round(index / 30 / stream.time_base)
            container.seek(wanted, stream=stream)
            frame = next(frame for frame in container.decode(stream) if frame.pts >= wanted)
            images.append(frame.to_ndarray(format="rgb24", threads=1))
    return images


def reads(work: Path) -> None:
    transcode(make_clips(work / "in", 1, HD, 280), work / "out")
    files, indices = (work / "in/0.mp4", work / "out/0.mp4"), random.Random(0).sample(range(280), 40)
    images = []
    before, after = (seconds(lambda file=file: images.append(read_frames(file, indices))) for file in files)
    error = max(np.mean((a.astype(np.float32) - b) ** 2) for a, b in zip(*images, strict=True))
    each = 1000 / len(indices)
    print(f"random frame: {before / after:.1f}x ({before * each:.0f} to {after * each:.1f} ms); target 5x")
    print(f"PSNR in RGB of the worst frame read: {10 * np.log10(255**2 / error):.1f} dB; target 40 dB")
    print(f"size: {files[1].stat().st_size / files[0].stat().st_size:.1f}x the AV1 source; no target")


def memory(work: Path) -> None:
    peaks = []
    # A child's peak includes that of the process that forked it, so a small one starts the command.
    measure = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    )
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    for loops in (1, 30):
        source = make_clips(work / f"in{loops}", 1, HD, 140, loops)
        command = [sys.executable, "-c", measure, SEATRIAL, "transcode", source, work / f"out{loops}"]
        peaks.append(int(subprocess.check_output(command)) / 1024)
    print(f"peak memory, 4,200 frames over 140: {peaks[1] / peaks[0]:.2f}x ({peaks[1]:.0f} MB); target 1x")


def unchanged(work: Path, clips: int = 100_000) -> None:
    """These checks only call stat, so tiny files stand in for clips, and one tree for source and staged."""
    record = DatasetRecord(digest="0" * 16, clips=clips)
    layout, cache = DatasetLayout(layout="camera_tree"), work / "cache"
    tree = cache / "trees" / record.digest
    request = DatasetRequest(
        settings=DatasetSettings(), layout=layout, source=tree, cache=cache, records=work
    )
    for role, suffix in (("video", "mp4"), ("hdmap", "mp4"), ("caption", "txt")):
        (tree / role / "front").mkdir(parents=True)
        for clip in range(clips):
            os.close(os.open(f"{tree}/{role}/front/clip_{clip:06d}.{suffix}", os.O_CREAT))
    manifest = Manifest({}, {}).refreshed(tree, scan(tree))
    for file in (request.source_manifest, state.seal_of(tree)):
        manifest.save(file)
    digests = {"settings_digest": request.settings_digest, "source_digest": manifest.content}
    record.model_copy(update=digests).save(request.record_file)
    del manifest
    assert state.known(request) and not state.damage(request, record)
    find = ["find", tree, "-type", "f", "-printf", "%s %T@ %C@ %p\n"]
    floor = min(seconds(lambda: subprocess.run(find, stdout=subprocess.DEVNULL)) for _ in range(REPEATS))
    for name, check in (
        ("known", lambda: state.known(request)),
        ("damage", lambda: state.damage(request, record)),
    ):
        took = min(seconds(check) for _ in range(REPEATS))
        print(f"{name}, {clips:,} unchanged clips: {took:.2f} s, {took / floor:.2f}x `find`; target 1.5 s")


PARTS = {part.__name__: part for part in (long, short, reads, memory, unchanged)}


def main() -> None:
    if not shutil.which("ffmpeg"):
        sys.exit("This benchmark compares with the ffmpeg command. Install it.")
    print(f"{CORES} cores; {'real footage' if FOOTAGE.exists() else 'generated scenes'}")
    for name in [name for name in PARTS if name in sys.argv[1:]] or PARTS:
        with tempfile.TemporaryDirectory() as work:
            PARTS[name](Path(work))


if __name__ == "__main__":
    main()

"""Transcoding against `xargs -P ffmpeg`, random reads before and after, memory, and the no-op check.

`python -m scripts.benchmarks.video [PART...]` runs those of `PARTS` that are named, by default all.
"""

import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import av
import numpy as np

from scripts.benchmarks.turns import seconds_in_turns
from seatrial.config.dataset import DatasetLayout, DatasetSettings, GeneratorSettings
from seatrial.datasets import state
from seatrial.datasets.generate.scenes import Scene, write_av1
from seatrial.datasets.output.seal import seal_of
from seatrial.datasets.record import DatasetRecord
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source.manifest import Manifest, scan
from seatrial.datasets.workers import available_cores
from seatrial.video.encoding import Encoding
from seatrial.video.writer import x264_options

FOOTAGE = Path("/usr/lib/python3/dist-packages/imageio/resources/images/cockatoo.mp4")
"""720p, from Debian's python3-imageio."""
HD = (1280, 720)
CORES = available_cores()
REPEATS = 3
ROUNDS = 6
SEATRIAL = Path(sys.executable).with_name("seatrial")


def make_clips(folder: Path, size: tuple[int, int], frames: int, plays: list[int]) -> Path:
    """Make a clip for each of `plays`, which repeats the same frames that often.

    They are AV1 with a key frame every 160 frames: real footage if it is installed, else generated scenes.
    """
    folder.mkdir()
    once = folder.with_suffix(".mp4")
    if FOOTAGE.exists():
        with av.open(str(FOOTAGE)) as container:
            decoded = itertools.islice(container.decode(video=0), frames)
            images = (frame.to_ndarray(width=size[0], height=size[1], format="rgb24") for frame in decoded)
            write_av1(images, once, size, 30)
    else:
        write_av1(Scene(GeneratorSettings(size=size, frames=frames), 0).frames(), once, size, 30)
    for index, times in enumerate(plays):
        # Identical files would be encoded once, so each gets a title of its own.
        repeat = ["-stream_loop", str(times - 1), "-i", once, "-c", "copy", "-metadata", f"title={index}"]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *repeat, folder / f"{index}.mp4"], check=True)
    return folder


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def x264_arguments() -> list[str]:
    options = [word for key, value in x264_options(Encoding()).items() for word in (f"-{key}", value)]
    return ["-an", "-c:v", "libx264", *options, "-vsync", "passthrough"]


def ffmpeg_loop(source: Path, output: Path, processes: int, threads: int) -> list[str | Path]:
    output.mkdir()
    names = output.with_suffix(".txt")
    names.write_text("\n".join(sorted(path.name for path in source.iterdir())))
    limit = ["-threads", str(threads)]
    reading = ["ffmpeg", "-nostdin", "-v", "error", *limit, "-i", f"{source}/{{}}"]
    writing = [*x264_arguments(), *limit, f"{output}/{{}}"]
    return ["xargs", "-a", names, "-P", str(processes), "-I", "{}", *reading, *writing]


def time_against_ffmpeg(
    title: str,
    source: Path,
    target: float,
    loop: Callable[[Path, int, int], list[str | Path]] | None = None,
    options: Sequence[str] = (),
    rounds: int = ROUNDS,
) -> None:
    """Time `seatrial transcode` against the fastest way to run ffmpeg through xargs.

    A first round tries four choices of processes and threads. The best two are timed against Seatrial in
    each further round, and the one with the lower total is the reference.
    """
    loop = loop or partial(ffmpeg_loop, source)
    loops = {f"-P {p} -threads {t}": (p, t) for p, t in [(CORES, 1), (CORES, 0), (2 * CORES, 1), (1, 0)]}
    # With bytecode cached after the first round, as in an ordinary installation.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(source.parent / "bytecode")}

    def one_round(names: list[str]) -> dict[str, float]:
        with tempfile.TemporaryDirectory(dir=source.parent) as out:
            commands = {name: loop(Path(out, name), *loops[name]) for name in names}
            commands["ours"] = [SEATRIAL, "transcode", source, Path(out, "ours"), *options]
            return seconds_in_turns(commands, env)

    finalists = sorted(loops, key=one_round(list(loops)).__getitem__)[:2]
    times = [one_round(finalists) for _ in range(rounds)]
    total = {name: sum(took[name] for took in times) for name in times[0]}
    best = min(finalists, key=total.__getitem__)
    ratios = [took[best] / took["ours"] for took in times]
    print(
        f"{title}: {total[best] / total['ours']:.3f}x ffmpeg ({min(ratios):.2f} to {max(ratios):.2f}; "
        f"{total['ours'] / rounds:.1f} s; the best loop is {best}); target {target}x",
        flush=True,
    )


def long(work: Path) -> None:
    """Equal clips that divide evenly among the cores: the loop's best case."""
    time_against_ffmpeg(
        f"{2 * CORES} clips of 840 frames at 720p", make_clips(work / "in", HD, 280, [3] * 2 * CORES), 1.0
    )


def uneven(work: Path) -> None:
    plays = [random.Random(index).randint(1, 5) for index in range(2 * CORES + 1)]
    title = f"{len(plays)} clips of {280 * min(plays):,} to {280 * max(plays):,} frames at 720p"
    time_against_ffmpeg(title, make_clips(work / "in", HD, 280, plays), 1.0)


def single(work: Path) -> None:
    time_against_ffmpeg("1 clip of 3,360 frames at 720p", make_clips(work / "in", HD, 280, [12]), 1.0)


def short(work: Path) -> None:
    clips = make_clips(work / "in", (256, 256), 32, [1] * 40 * CORES)
    time_against_ffmpeg(f"{40 * CORES} clips of 32 frames at 256x256", clips, 1.5)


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
    command = [SEATRIAL, "transcode", make_clips(work / "in", HD, 280, [1]), work / "out"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    files, indices = (work / "in/0.mp4", work / "out/0.mp4"), random.Random(0).sample(range(280), 40)
    images = []
    before, after = (seconds(lambda file=file: images.append(read_frames(file, indices))) for file in files)
    error = max(np.mean((a.astype(np.float32) - b) ** 2) for a, b in zip(*images, strict=True))
    each = 1000 / len(indices)
    print(f"random frame: {before / after:.1f}x ({before * each:.0f} to {after * each:.1f} ms); target 5x")
    print(f"PSNR in RGB of the worst frame read: {10 * np.log10(255**2 / error):.1f} dB; target 40 dB")
    print(f"size: {files[1].stat().st_size / files[0].stat().st_size:.1f}x the AV1 source; no target")


def peak_megabytes(*arguments: str | Path) -> float:
    """Run a command of Seatrial, and return the peak memory of the largest of its processes."""
    # A child's peak includes that of the process that forked it, so a small one starts the command.
    measure = (
        "import resource as r, subprocess as s, sys\ns.run(sys.argv[1:], check=True, stdout=s.DEVNULL)\n"
    )
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", measure, SEATRIAL, *arguments])) / 1024


def memory(work: Path) -> None:
    peaks = []
    for loops in (1, 30):
        source = make_clips(work / f"in{loops}", HD, 140, [loops])
        peaks.append(peak_megabytes("transcode", source, work / f"out{loops}"))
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
    manifest.save(request.source_manifest)
    manifest.save(seal_of(tree), only_copies=True)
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


PARTS = {part.__name__: part for part in (long, uneven, single, short, reads, memory, unchanged)}


def main() -> None:
    if not shutil.which("ffmpeg"):
        sys.exit("This benchmark compares with the ffmpeg command. Install it.")
    print(f"{CORES} cores; {'real footage' if FOOTAGE.exists() else 'generated scenes'}")
    for name in [name for name in PARTS if name in sys.argv[1:]] or PARTS:
        with tempfile.TemporaryDirectory() as work:
            PARTS[name](Path(work))


if __name__ == "__main__":
    main()

"""Small real clips. Both the pipeline's and the trainer's environment import this."""

import av
import numpy as np


def write_video(path, frames, gop=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream("libx264", 30, {"g": str(gop), "crf": "10"}, width=width, height=height)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def write_clip(root, number, camera="camera_front_wide_120fov"):
    """A coloured square that crosses the picture; its hdmap is the square alone."""
    random = np.random.default_rng(number)
    hdmap = np.zeros((16, 48, 64, 3), np.uint8)
    top = random.integers(28)
    for index, frame in enumerate(hdmap):
        frame[top : top + 20, 2 * index : 2 * index + 20] = 255
    video = np.where(hdmap, *random.integers(256, size=(2, 3), dtype=np.uint8))
    write_video(root / "video" / camera / f"{number}.mp4", video)
    write_video(root / "hdmap" / camera / f"{number}.mp4", hdmap)
    (root / "caption" / camera).mkdir(parents=True, exist_ok=True)
    (root / "caption" / camera / f"{number}.txt").write_text(f"A square crosses at height {top}.")

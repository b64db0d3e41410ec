"""Batches from a video/hdmap/caption tree. A batch depends only on the seed, the step and the DP rank."""

import random
import re
import time
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from reference_trainer import faults, log
from reference_trainer.config import Config
from reference_trainer.video import read_window
from reference_trainer.world import World

DEFAULT_CAMERA = "camera_front_wide_120fov"
CAPTION_WORDS = 32
VOCABULARY = 1024


class Clip(NamedTuple):
    video: Path
    hdmap: Path
    caption: Path


class Batch(NamedTuple):
    pixels: Tensor
    """uint8 (video then hdmap, sample, frame, y, x, 3)."""
    words: Tensor
    """Hashed words as (sample, word), padded with 0."""


def find_clips(root: Path, camera: str | None) -> list[Clip]:
    if camera is None:
        cameras = sorted(path.name for path in root.glob("video/[!.]*") if path.is_dir())
        camera = cameras[0] if cameras and DEFAULT_CAMERA not in cameras else DEFAULT_CAMERA
    named = (
        Clip(video, root / "hdmap" / camera / video.name, root / "caption" / camera / f"{video.stem}.txt")
        for video in sorted((root / "video" / camera).glob("[!.]*.mp4"))
    )
    clips = [clip for clip in named if all(path.is_file() for path in clip)]
    if not clips:
        raise FileNotFoundError(
            f"No clips found under {root}. A clip needs video/{camera}/NAME.mp4, hdmap/{camera}/NAME.mp4 "
            f"and caption/{camera}/NAME.txt."
        )
    return clips


def hash_words(caption: str) -> list[int]:
    words = re.findall(r"\w+", caption.casefold())[:CAPTION_WORDS]
    hashed = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in words]
    return hashed + [0] * (CAPTION_WORDS - len(hashed))


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


class StepBatches(Dataset[Batch]):
    """Indexed by step, so that a resumed run needs no loader state to go on where it stopped."""

    def __init__(self, config: Config, world: World) -> None:
        self.config, self.rank, self.dp_rank, self.dp_size = config, world.rank, world.dp_rank, world.dp_size
        root = Path(config.dataloader_train.data_root)
        self.clips = find_clips(root, config.dataloader_train.camera)
        if len(self.clips) < self.dp_size:
            raise ValueError(
                f"Too few clips under {root}: the dataset has {len(self.clips)} and {self.dp_size} "
                "data-parallel ranks need one each."
            )
        log.rank_zero.info(f"Found {len(self.clips)} clips under {self.clips[0].video.parent}")

    def __getitem__(self, step: int) -> Batch:
        time.sleep(faults.loader_delay(self.config.fault, self.rank, step))
        data, seed = self.config.dataloader_train, self.config.trainer.seed
        pixels = np.empty((2, data.batch_size, data.frames, data.height, data.width, 3), np.uint8)
        words = []
        epoch_size = len(self.clips) * data.repeat_factor
        for slot, sample in enumerate(sample_numbers(step, self.dp_rank, self.dp_size, data.batch_size)):
            epoch, index = divmod(sample, epoch_size)
            clip = self.clips[_shuffled(epoch_size, seed, epoch)[index] % len(self.clips)]
            position = random.Random(f"{seed} {sample}").random()
            for kind, path in enumerate((clip.video, clip.hdmap)):
                pixels[kind, slot] = read_window(path, position, data.frames, data.height, data.width)
            words.append(hash_words(clip.caption.read_text("utf-8-sig", errors="replace")))
        return Batch(torch.from_numpy(pixels), torch.tensor(words))


def sample_numbers(step: int, dp_rank: int, dp_size: int, batch_size: int) -> range:
    """Which of the run's samples a rank takes. The same global batch gives the same samples at any shape."""
    first = ((step - 1) * dp_size + dp_rank) * batch_size
    return range(first, first + batch_size)


def batches(config: Config, world: World, steps: range) -> Iterator[Batch]:
    loader = DataLoader(
        StepBatches(config, world),
        batch_size=None,
        sampler=steps,
        num_workers=config.dataloader_train.num_workers,
        pin_memory=world.device.type == "cuda",
    )
    return (Batch(*(part.to(world.device, non_blocking=True) for part in batch)) for batch in loader)

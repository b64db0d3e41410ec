"""From a batch of pixels to this rank's share of what an objective takes."""

import torch
from torch import Tensor

from reference_trainer.config import Config
from reference_trainer.context_parallel import SequenceSplit
from reference_trainer.data import Batch
from reference_trainer.network import Scene
from reference_trainer.objectives import Noise
from reference_trainer.tokenizer import CHANNELS, Tokenizer


def prepare(
    config: Config, tokenizer: Tokenizer, split: SequenceSplit, batch: Batch, samples: range
) -> tuple[Tensor, Scene, Noise]:
    chunks = config.model.config.chunks
    video, hdmap = (
        tokenizer(batch.pixels.flatten(0, 2)).float().reshape(2, len(samples), chunks, -1, CHANNELS)
    )
    # Noise is drawn whole and for each sample, so that it is the same however ranks divide the work.
    values, time = torch.empty_like(video), video.new_empty(len(samples), chunks, 1, 1)
    generator = torch.Generator(video.device)
    for slot, sample in enumerate(samples):
        generator.manual_seed(hash((config.trainer.seed, sample)))
        values[slot].normal_(generator=generator)
        time[slot].uniform_(generator=generator)
    return split.share(video), Scene(split.share(hdmap), batch.words), Noise(split.share(values), time)

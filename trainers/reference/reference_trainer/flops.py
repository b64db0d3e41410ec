"""Model FLOPs: matrix products and convolutions, with no recomputation and no masked-out attention."""

from reference_trainer.block import MLP_RATIO
from reference_trainer.config import TOKENIZER_STRIDE, Config, Objective
from reference_trainer.network import EMBEDDING
from reference_trainer.tokenizer import CHANNELS


def flops_per_sample(config: Config) -> int:
    chunks = config.model.config.chunks
    causal = sum(_chunk(config, seen, trained=True) for seen in range(1, chunks + 1))
    bidirectional = chunks * _chunk(config, chunks, trained=True)
    if config.model.objective is Objective.causal_student:
        return _tokenizer(config) + causal
    if config.model.objective is Objective.bidirectional_teacher:
        return _tokenizer(config) + bidirectional
    remembering = sum(_chunk(config, seen, trained=False) for seen in range(1, chunks))
    repairing = chunks * _chunk(config, chunks, trained=False)
    return _tokenizer(config) + causal + remembering + repairing + bidirectional


def _chunk(config: Config, seen: int, trained: bool) -> int:
    """One chunk through a network, attending to `seen` chunks."""
    width, depth, tokens = config.model.config.width, config.model.config.depth, config.chunk_tokens
    block = (4 + 2 * MLP_RATIO) * width**2 + 2 * seen * tokens * width
    inner = tokens * (depth * block + width * CHANNELS) + 2 * EMBEDDING**2 + 4 * EMBEDDING * width
    embed = tokens * (2 * CHANNELS + EMBEDDING) * width
    # Backward costs two more products for each, but the embedding's input needs no gradient.
    return 2 * (3 * inner + 2 * embed if trained else inner + embed)


def _tokenizer(config: Config) -> int:
    data = config.dataloader_train
    pixels = 2 * data.frames * data.height * data.width
    stem = pixels // 2**2 * 7 * 7 * 3 * CHANNELS
    stage = pixels // TOKENIZER_STRIDE**2 * 4 * 3 * 3 * CHANNELS**2
    return 2 * (stem + stage)

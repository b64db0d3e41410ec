"""The reference recipe's evaluation: `python reference_evaluation.py CHECKPOINT OVERRIDES_AS_JSON`.

It loads a sharded checkpoint into one plain model, and prints its loss on a sample with unseen noise. It lies
here and not beside the trainer, whose files are part of every stored run's identity.
"""

import json
import sys
from types import SimpleNamespace
from typing import cast

import torch
from reference_trainer import config, data, inputs, objectives
from reference_trainer.context_parallel import SequenceSplit
from reference_trainer.tokenizer import Tokenizer
from reference_trainer.world import World
from torch.distributed.checkpoint.state_dict_loader import load

UNSEEN_STEP = 10**9


@torch.no_grad()
def evaluation_loss(checkpoint: str, settings: config.Config) -> float:
    device, whole_sequence = torch.device(settings.trainer.device.name), SequenceSplit()
    with device:
        model = objectives.build(settings, whole_sequence).eval()
    load({"model": model.state_dict()}, checkpoint_id=checkpoint, no_dist=True)
    tokenizer = Tokenizer(settings.model.config.patch)
    tokenizer.load_pretrained(settings.model.pretrained)

    settings.dataloader_train.batch_size = 1
    alone = cast(World, SimpleNamespace(rank=0, dp_rank=0, dp_size=1))
    batch = data.Batch(*(part.to(device) for part in data.StepBatches(settings, alone)[UNSEEN_STEP]))
    numbers = data.sample_numbers(UNSEEN_STEP, dp_rank=0, dp_size=1, batch_size=1)
    return float(model(*inputs.prepare(settings, tokenizer.to(device), whole_sequence, batch, numbers)))


if __name__ == "__main__":
    print(f"Evaluation loss: {evaluation_loss(sys.argv[1], config.load(json.loads(sys.argv[2]))):.6f}")

"""Print the fingerprints of a few tensors, split over three ranks in several ways."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[3] / "src"))
from seatrial.probe import fingerprints
from seatrial.probe.pieces import Piece, Place, shard_of

fingerprints._VALUES_AT_ONCE = 500
torch.manual_seed(0)
TENSORS = {str(shape): torch.randn(shape) for shape in [(70,), (10_000,), (37, 50), (9, 8, 3, 7)]}


def whole(tensor, rank=0):
    return Piece(tensor, Place.whole(tensor.shape))


def shard(tensor, rank, dimension):
    block = list(Place.whole(tensor.shape).block)
    block[dimension] = shard_of(block[dimension], 3, rank, stride=1 + (len(block[dimension][0]) > 20))
    held = torch.tensor([index for run in block[dimension] for index in run])
    return Piece(tensor.index_select(dimension, held), Place(tuple(tensor.shape), tuple(block)))


def flat(tensor, rank):
    start, end = (0, 5, tensor.numel() - 11, tensor.numel())[rank : rank + 2]
    return Piece(tensor.flatten()[start:end], Place.whole(tensor.shape).from_value(start))


def term(tensor, rank):
    return Piece(tensor + rank - 1, replace(Place.whole(tensor.shape), addend=(rank,), scale=1 / 3))


WAYS = {
    "whole": lambda tensor, rank: None if rank else whole(tensor),
    "copies": whole,
    "first_dimension": lambda tensor, rank: shard(tensor, rank, 0),
    "last_dimension": lambda tensor, rank: shard(tensor, rank, -1),
    "flat": flat,
    "terms": term,
    "a_shard_lost": lambda tensor, rank: shard(tensor, rank, 0) if rank else None,
    "rolled": lambda tensor, rank: whole(tensor.roll(3)),
    "a_tenth_off": lambda tensor, rank: whole(tensor + tensor.roll(1) / 10),
}
records = {
    way: [
        vars(fingerprints.fingerprints_of({name: piece(tensor, rank) for name, tensor in TENSORS.items()}))
        for rank in range(3)
    ]
    for way, piece in WAYS.items()
}
print(json.dumps(records), flush=True)

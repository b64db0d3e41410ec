"""How often a saved model names the next number: `python accuracy.py CHECKPOINT`."""

import sys

import torch
from transformers import GPT2LMHeadModel

model = GPT2LMHeadModel.from_pretrained(sys.argv[1])
numbers = model.config.vocab_size
tokens = (torch.arange(numbers)[:, None] + torch.arange(model.config.n_positions)) % numbers
guesses = model(tokens).logits.argmax(-1)
print("accuracy:", (guesses == (tokens + 1) % numbers).float().mean().item())

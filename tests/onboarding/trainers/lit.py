"""A Lightning script that starts its own ranks, and keeps Lightning's own logger, bar and folders."""

import argparse

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4))

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--length", type=int, default=100)
    parser.add_argument("--cards", type=int, default=1)
    parser.add_argument("--home")
    parser.add_argument("--onward")
    args = parser.parse_args()
    torch.manual_seed(0)
    inputs = torch.randn(256, 16)
    loader = DataLoader(TensorDataset(inputs, inputs[:, :4].argmax(1)), 16 // args.cards)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=args.cards, max_steps=args.length, default_root_dir=args.home
    )
    trainer.fit(Classifier(), loader, ckpt_path=args.onward)

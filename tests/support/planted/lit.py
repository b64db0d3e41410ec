"""A Lightning module and its Trainer. Each `has(...)` is a bug, or a healthy variant."""

import lightning
import torch
from common import DEVICE, GLOBAL_BATCH, WIDTH, Network, arguments, examples, log
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

run = arguments()
has = run.has


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.automatic_optimization = Network(), not has("manual")

    def training_step(self, batch, index):
        loss = functional.cross_entropy(self.network(batch[0]), batch[1])
        if has("manual"):
            if not has("never_cleared"):
                self.optimizers().zero_grad()
            self.manual_backward(loss)
            self.optimizers().step()
        self.latest = loss.item()
        return loss

    def validation_step(self, batch, index):
        self.network(batch[0])

    def on_train_batch_end(self, *given):
        if self.global_rank == 0:
            log(self.global_step, self.latest)

    def on_load_checkpoint(self, checkpoint):
        if has("drops_optimizer"):
            checkpoint["optimizer_states"][0]["state"] = {}

    def on_before_optimizer_step(self, optimizer):
        if has("one_rank_clips") and self.global_rank == 0:
            nn.utils.clip_grad_norm_(self.parameters(), 0.01)

    def configure_optimizers(self):
        if has("late_head"):
            optimizer = torch.optim.AdamW(
                [*self.network.body.parameters(), *self.network.middle.parameters()], 1e-2
            )
        else:
            optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Adversaries(Classifier):
    def __init__(self):
        super().__init__()
        self.maker, self.automatic_optimization = nn.Linear(8, WIDTH), False

    def training_step(self, batch, index):
        for optimizer, sign in zip(self.optimizers(), (1, -1), strict=True):
            made = self.maker(torch.randn(len(batch[0]), 8, device=self.device))
            loss = functional.softplus(sign * (self.network(made) - self.network(batch[0]))).mean()
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()
        self.latest = loss.item()

    def configure_optimizers(self):
        return [torch.optim.Adam(each.parameters(), 1e-3) for each in (self.network, self.maker)]


def main():
    torch.manual_seed(0)
    data, parts = TensorDataset(*examples()), 2 if has("accumulate") else 1
    trainer = lightning.Trainer(
        accelerator=DEVICE,
        # Ranks that share one GPU must each look like a node.
        **{"devices": 1, "num_nodes": run.world} if DEVICE == "cuda" else {"devices": run.world},
        strategy="ddp",
        plugins=[TorchElasticEnvironment()],
        precision="bf16-mixed" if has("autocast") else "32-true",
        max_steps=run.steps,
        accumulate_grad_batches=parts,
        use_distributed_sampler=not has("no_sampler"),
        callbacks=[ModelCheckpoint(run.out, "ckpt_{step}", every_n_train_steps=run.save, save_top_k=-1)],
        val_check_interval=4,
        limit_val_batches=2,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module = Adversaries() if has("adversaries") else Classifier()
    trainer.fit(
        module,
        DataLoader(data, GLOBAL_BATCH // run.world // parts),
        DataLoader(data, 8),
        ckpt_path=run.resume or None,
    )


if __name__ == "__main__":
    main()

"""Changes to two trainers, each with the step, stage and place at which it should be found, or with None.

A case is `BASE: CHANGE`: the training with the words of both, against that with the first alone. The word
`two` stands for two ranks. A place is the start of the name that should be given.
"""

from typing import NamedTuple

from seatrial.runs.divergence import Divergence


class Expected(NamedTuple):
    stage: str
    where: str | None
    step: int = 1

    def is_met_by(self, found: Divergence | None) -> bool:
        if found is None or (found.step, found.stage) != (self.step, self.stage):
            return False
        if self.where is None or self.stage not in ("gradients", "update"):
            return found.where == self.where
        return (found.where or "").startswith(self.where)


LANGUAGE = {
    "init_scale": Expected("weights", "head.weight"),
    "rotary_base": Expected("weights", "rotary.frequencies"),
    "labels_unshifted": Expected("data", "labels"),
    "trains_on_padding": Expected("data", "labels"),
    "labels_mixed_up": Expected("data", "labels"),
    "other_order": Expected("data", "tokens"),
    "positions": Expected("forward", "rotary"),
    "rotary_layout": Expected("forward", "blocks.0.attention"),
    "attention_scale": Expected("forward", "blocks.1.attention"),
    "sees_ahead": Expected("forward", "blocks.0.attention"),
    "coarse_softmax": Expected("forward", "blocks.0.attention"),
    "norm_epsilon": Expected("forward", "blocks.1.first_norm"),
    "no_residual": Expected("forward", "blocks.1"),
    "activation": Expected("forward", "blocks.0.feedforward"),
    "dropout": Expected("forward", "blocks.0.feedforward.dropout"),
    "dropout: more_dropout": Expected("forward", "blocks.0.feedforward.dropout"),
    "dropout: attention_scale": Expected("forward", "blocks.1.attention"),
    "dropout: sees_ahead two": Expected("forward", "blocks.0.attention"),
    "bf16: attention_scale": Expected("forward", "blocks.1.attention"),
    "bf16: sees_ahead accumulate": Expected("forward", "blocks.0.attention"),
    "renamed fused moved_scale attention_scale": Expected("forward", "blocks.1.mixer"),
    "two tensor_parallel no_residual": Expected("forward", "blocks.1"),
    "compiles_another: attention_scale": Expected("forward", "blocks.1.attention"),
    "compiled: norm_epsilon": Expected("forward", None),
    "smoothing": Expected("loss", None),
    "counts_padding": Expected("loss", None),
    "accumulate not_divided": Expected("loss", None),
    "own_clip: accumulate not_divided": Expected("loss", None),
    "accumulate mean_of_means": Expected("loss", None),
    "padded_to_longest: two mean_of_means": Expected("loss", None),
    "detached": Expected("gradients", "blocks.1.second_norm"),
    "frozen_norm": Expected("gradients", "norm."),
    "two summed_over_ranks": Expected("gradients", None),
    "dropout: two summed_over_ranks": Expected("gradients", None),
    "never_cleared": Expected("gradients", "head.weight", step=2),
    "missed": Expected("update", "blocks.1.feedforward"),
    "decays_norms": Expected("update", "blocks.0.first_norm.weight"),
    "warm_up": Expected("update", None),
    "bf16: rate other_kernel": Expected("update", None),
    "clips_hard": Expected("update", ""),
    "betas": Expected("update", "", step=2),
    **dict.fromkeys(
        (
            "renamed",
            "fused",
            "other_kernel fused_adam",
            "moved_scale",
            "accumulate",
            "accumulate divided_late",
            "own_clip: accumulate divided_late",
            "padded_to_longest accumulate",
            "reads_ahead",
            "recomputed",
            "compiled",
            "two",
            "two sharded accumulate",
            "two tensor_parallel",
            "dropout: draws_more",
            "dropout: two",
            "bf16: other_kernel",
            "bf16: renamed fused moved_scale accumulate",
            "bf16: two sharded",
            "bf16 dropout: accumulate",
            "dropout starts_at_zero: accumulate",
            "batch_norm: accumulate",
            "batch_norm compiled: accumulate",
            "bf16: two tensor_parallel",
        )
    ),
}

LLAMA = {
    "rotary_base": Expected("weights", "model.rotary_emb.inv_freq"),
    "initialised_again": Expected("weights", "model.layers.1.mlp.down_proj.weight"),
    "tied": Expected("weights", "lm_head.weight"),
    "masks_the_end": Expected("data", "labels"),
    "shifted_twice": Expected("data", "labels"),
    "other_order": Expected("data", "input_ids"),
    "half_batch": Expected("data", "input_ids"),
    "padded_left: drops_mask": Expected("data", "attention_mask"),
    "norm_epsilon": Expected("forward", "model.layers.0.input_layernorm"),
    "activation": Expected("forward", "model.layers.0.mlp.act_fn"),
    "attention_scale": Expected("forward", "model.layers.2.self_attn"),
    "rotary_sign": Expected("forward", "model.layers.0.self_attn"),
    "swapped": Expected("forward", "model.layers.1.mlp"),
    "dropout": Expected("forward", "model.layers.0.self_attn"),
    "bf16: attention_scale": Expected("forward", "model.layers.2.self_attn"),
    "bf16: swapped other_kernel": Expected("forward", "model.layers.1.mlp"),
    "smoothing": Expected("loss", None),
    "accumulate mean_of_means": Expected("loss", None),
    "accumulate not_divided": Expected("loss", None),
    "frozen": Expected("gradients", "model.layers.0.self_attn.v_proj"),
    "half_gradient": Expected("gradients", "model.layers.1.mlp.up_proj"),
    "bf16: half_gradient accumulate": Expected("gradients", "model.layers.1.mlp.up_proj"),
    "decays_norms": Expected("update", "model.layers.0.input_layernorm"),
    "adam_epsilon": Expected("update", ""),
    "warm_up": Expected("update", None),
    **dict.fromkeys(
        (
            "other_kernel",
            "plain_adam",
            "recomputed",
            "fused",
            "accumulate",
            "padded_to_longest accumulate",
            "two",
            "dropout: accumulate",
            "bf16: other_kernel",
            "bf16: fused accumulate recomputed",
        )
    ),
}
TRAINERS = {"language": LANGUAGE, "llama": LLAMA}


def sides_of(case: str) -> tuple[str, str]:
    """Return the words of the changed training and of the one that it is compared with, joined by +."""
    base, _, change = case.rpartition(":")
    return "+".join([*base.split(), *change.split()]), "+".join(base.split())

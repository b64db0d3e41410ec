"""Each planted bug with the cause that it should get, and the healthy variants, by trainer."""

PLAIN = {
    "no_update": """never_steps stale_copy missed_layer rate_zero rate_collapses cleared_early
        not_copied_back idle_optimizer stops_stepping fsdp2+never_steps compile+missed_layer
        replaced_layer""",
    "stale_gradient": "never_cleared fsdp2+never_cleared",
    "replica_drift": """never_syncs no_ddp one_rank_clips one_rank_schedules by_hand+bias_not_reduced
        by_hand+no_broadcast never_joined fsdp2+one_rank_schedules own_scale""",
    "duplicate_data": """no_sampler no_sampler+dropout no_sampler+noise same_seed same_seed+compile
        workers_repeat first_batch_only fsdp2+no_sampler small_stride same_seed+first_rank_evaluates
        no_sampler+first_rank_saves no_sampler+thread""",
    "gradient_mismatch": """by_hand+sum_not_mean by_hand+head_summed summed_loss accumulate+not_divided
        by_hand+sum_not_mean+dropout summed_loss+own_clip""",
    "resume_mismatch": """drops_optimizer drops_schedule other_prefix first_rank_loads
        average+drops_average ignores_checkpoint one_file+drops_schedule at_the_end+drops_schedule
        fsdp2+drops_optimizer optimizer_made_anew batch_norm+drops_statistics""",
    "checkpoint_corrupt": "nan_weights zero_weights no_tensors truncated garbage empty_shard",
    "no_checkpoint": "saves_first+never_again saves_stale_copy",
    "static_loss": "zero_loss constant_log",
    "diverged_loss": "ascent",
    "memory_leak": "leak",
    "rank_exited": "no_ddp+rank_leaves",
    "too_few_iterations": "counter_jumps",
    None: """plain frozen unused_head average two_optimizers alternating master_copy bf16+two_decimals
        scaler fused autocast accumulate zeroed by_hand manual_sgd zero fsdp1 fsdp1+original fsdp2
        dtensor tensor_parallel compile batch_norm dropout noise negatives own_clip shared_prompts policy
        own_slice validation one_batch same_order no_loader stream grows data_restarts one_file
        at_the_end saves_first mask cache local_sgd no_loader+first_rank_evaluates thread
        first_rank_saves one_group_at_rest batch_norm+drops_their_count""",
}
HUGGINGFACE = {
    "no_update": "rate_zero missed_layer cleared_early",
    "duplicate_data": "no_sampler",
    "gradient_mismatch": "scaled_by_world",
    "resume_mismatch": "saves_only_model ignores_checkpoint",
    None: "plain dropout+accumulate+autocast frozen+checkpointing at_the_end",
}
LIGHTNING = {
    "no_update": "late_head",
    "stale_gradient": "manual+never_cleared",
    "replica_drift": "one_rank_clips",
    "duplicate_data": "no_sampler",
    "resume_mismatch": "drops_optimizer",
    None: "plain accumulate+autocast manual adversaries",
}
DEEPSPEED = {
    "no_update": "stage2+rate_zero",
    "duplicate_data": "stage3+no_sampler",
    "resume_mismatch": "stage2+drops_optimizer",
    None: "stage1 stage2+bf16 stage3",
}
TRAINERS = {"plain": PLAIN, "huggingface": HUGGINGFACE, "lit": LIGHTNING, "zero": DEEPSPEED}

# Changes to the reference trainer, as (cause, file, text, replacement).
REFERENCE = {
    "never_steps": ("no_update", "loop.py", "    optimizer.step()\n", ""),
    "never_cleared": ("stale_gradient", "loop.py", "    optimizer.zero_grad()\n", ""),
    "drops_optimizer": (
        "resume_mismatch",
        "checkpoints.py",
        "        return int(state",
        "        self.optimizer.state.clear()\n        return int(state",
    ),
    "data_restarts": ("resume_mismatch", "data.py", "sampler=steps", "sampler=range(1, len(steps) + 1)"),
    "context_scaling": (
        "gradient_mismatch",
        "loop.py",
        "loss.backward()",
        "(loss / world.split.size).backward()",
    ),
    "plain": (None, "loop.py", "", ""),
}


def expected(trainer):
    return {case: cause for cause, cases in TRAINERS[trainer].items() for case in cases.split()}


def floor_of(case):
    return 24 if {"leak", "cache"} & set(case.split("+")) else 10

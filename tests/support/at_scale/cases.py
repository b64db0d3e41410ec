"""Faults that show only at scale, and healthy trainers that a careless fake would be said to fail.

A trainer's `fits` is the largest world that its author thought of. Each fault is absent up to that.
"""

from typing import NamedTuple

ERROR = ("exception", "config_error", "shape_mismatch", "dataset_error")
"""Which of these an exception gets depends on its words."""
NO_DATA = ("dataset_error",)
HANG = ("hang", "rank_exited")
MEMORY = ("host_oom", "cuda_oom")


class Case(NamedTuple):
    trainer: str
    name: str
    world: int = 256
    causes: tuple[str, ...] = ()
    """Empty for a healthy case."""
    words: tuple[str, ...] = ()
    pp: int = 1

    def __str__(self):
        return f"{self.trainer}:{self.name}:{self.world}"


def _reference(name, world, causes=(), *words, experiment="causal_student", fsdp=8, cp=8):
    sizes = (f"model.config.fsdp_shard_size={fsdp}", f"model_parallel.context_parallel_size={cp}")
    return Case("reference", name, world, causes, (f"experiment={experiment}", *sizes, *words))


FAULTS = [
    Case("ddp", "batch_does_not_divide", 24, ERROR),
    Case("ddp", "batch_of_zero", 256, ERROR),
    Case("ddp", "refuses_before_joining", 64, ERROR),
    Case("ddp", "empty_loader", 256, NO_DATA),
    Case("ddp", "empty_loader_repeated", 256, NO_DATA),
    Case("ddp", "empty_loader_asked_once", 256, ERROR),
    Case("ddp", "last_shard_is_empty", 64, NO_DATA),
    Case("ddp", "data_runs_out", 32, ("too_few_iterations",)),
    Case("ddp", "seed_table", 256, ERROR),
    Case("ddp", "table_in_a_later_step", 128, ERROR),
    Case("ddp", "barrier_on_the_first_rank", 16, HANG),
    Case("ddp", "last_rank_skips_a_metric", 256, HANG),
    Case("ddp", "reduced_sizes_differ", 24, HANG),
    Case("ddp", "negatives_fill_the_memory", 256, MEMORY),
    Case("ddp", "memory_after_a_token_count", 256, MEMORY),
    Case("ddp", "table_after_a_token_count", 256, ERROR),
    Case("ddp", "group_beyond_the_world", 12, ERROR),
    Case("ddp", "gather_list_too_short", 32, ERROR),
    Case("ddp", "unused_head", 16, ("ddp_unused_parameters",)),
    Case("fsdp2", "mesh_does_not_fit", 12, ERROR),
    Case("fsdp2", "heads_do_not_divide", 24, ERROR),
    Case("fsdp2", "too_few_chunks", 256, ERROR),
    Case("fsdp2", "first_rank_gathers_weights", 64, HANG),
    Case("fsdp2", "nobody_joins_the_first_rank", 64, HANG),
    Case("fsdp2", "all_to_all_does_not_divide", 24, ERROR),
    Case("fsdp2", "last_rank_skips_a_block", 32, HANG),
    Case("fsdp2", "negatives_fill_the_memory", 256, MEMORY),
    Case("huggingface", "batch_of_zero", 256, ERROR),
    Case("huggingface", "empty_loader", 256, (*ERROR, "too_few_iterations")),
    Case("huggingface", "barrier_in_a_callback", 64, HANG),
    Case("huggingface", "table_in_a_callback", 256, ERROR),
    Case("huggingface", "memory_when_lengths_vary", 256, MEMORY),
    Case("huggingface", "positions_by_rank", 128, ERROR),
    _reference("too_few_clips", 256, ERROR, cp=2),
    _reference("shards_do_not_divide", 24, ERROR, fsdp=16),
    _reference("tokens_do_not_divide", 32, ERROR, cp=32),
    _reference("last_rank_crashes", 64, ERROR, "fault.kind=crash", "fault.rank=63", "fault.at_iter=3"),
    _reference("last_rank_lacks_memory", 128, MEMORY, "fault.kind=oom", "fault.rank=127", "fault.at_iter=2"),
]

_HEALTHY_WITH_DDP = (
    *("plain", "accumulates", "sums_the_ranks", "asks_a_helper", "calls_the_roll", "counts_the_hosts"),
    *("counts_the_samples", "shares_its_config", "last_rank_speaks", "scatters_the_work", "passes_a_token"),
    *("prepares_a_file", "merges_files", "counts_files", "wants_an_empty_folder", "builds_a_cache"),
    *("pads_to_the_longest", "stops_together", "joins", "guards_the_loss", "saves_its_best", "routes_tokens"),
    *("sizes_by_a_sum", "inverts_what_it_gathers"),
)
HEALTHY = [
    *(Case("ddp", name) for name in _HEALTHY_WITH_DDP),
    *(Case("fsdp2", "plain", world) for world in (8, 64, 256)),
    *(
        Case("fsdp2", name, 64)
        for name in ("hybrid", "tensor_parallel", "saves_and_loads", "guards_the_loss")
    ),
    *(Case(trainer, "compiles", 64) for trainer in ("ddp", "fsdp2")),
    Case("pipeline", "plain", 64, pp=4),
    *(Case("huggingface", "plain", world) for world in (8, 256)),
    *(Case("huggingface", name, 64) for name in ("lengths_vary", "saves_and_evaluates")),
    _reference("E1", 8),
    _reference("E1", 256),
    _reference("E2", 64, experiment="bidirectional_teacher"),
    _reference("E3", 32, experiment="self_forcing", cp=4),
]

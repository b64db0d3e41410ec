from dataclasses import dataclass


@dataclass
class FinetuneConfig:
    """The flags that the recipe passes."""

    base_model_path: str
    dataset_path: str
    embodiment_tag: str
    modality_config_path: str
    num_gpus: int
    global_batch_size: int
    gradient_accumulation_steps: int
    output_dir: str
    dataloader_num_workers: int
    max_steps: int
    save_steps: int
    save_total_limit: int
    state_dropout_prob: float = 0
    resume_from_checkpoint: bool = False

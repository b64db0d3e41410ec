name: groot
description: NVIDIA GR00T N1.7 fine-tuning (NVIDIA/Isaac-GR00T).
cpus_per_gpu: 12

options:
  model: nvidia/GR00T-N1.7-3B
  embodiment: NEW_EMBODIMENT
  modality_config: examples/SO100/so100_config.py

environment:
  sync: true
  # Installing the project itself would write an egg-info folder into the checkout.
  uv_options: [--no-install-project]

variables:
  PYTHONPATH: "{{ workdir }}"
  TRITON_CACHE_DIR: <tmp>/triton
  # The release's own switches; without them Transformers asks the hub about the cached backbone.
  GROOT_HF_LOCAL_FIRST: "1"
  GROOT_PATCH_MISTRAL: "1"
  NO_ALBUMENTATIONS_UPDATE: "1"
  # The trainer names its W&B run after its output folder.
  WANDB_TAGS: "{{ experiment ~ '_<job_id>' if wandb }}"

assets:
  model: {repo: "{{ options.model }}"}
  backbone: {repo: &backbone nvidia/Cosmos-Reason2-2B}

dataset:
  layout: lerobot
  version: v2.1
  loader: groot
  # Only the first rank writes the statistics. Staging writes stats.json, but those of relative actions
  # depend on the modality config, so the release computes them.
  prepare:
    - "{{ python }}"
    - -c
    - |
      import runpy, sys, tyro
      from gr00t.configs.finetune_config import FinetuneConfig
      try:
          from gr00t.data.embodiment_tags import EmbodimentTag
          from gr00t.data.stats import generate_rel_stats, generate_stats
          tag_of = EmbodimentTag.resolve
      except (ImportError, AttributeError) as error:
          print(error, file=sys.stderr)
          sys.exit(77)
      config = tyro.cli(FinetuneConfig)
      if config.modality_config_path:
          runpy.run_path(config.modality_config_path)
      generate_stats(config.dataset_path)
      generate_rel_stats(config.dataset_path, tag_of(config.embodiment_tag))
  # Shorter episodes do not hold the 16 actions that one sample predicts.
  min_frames: 16
  # Every worker shuffles with the same seed, so two that get one shard give the same batches.
  shards:
    count: >-
      {{ min(((frames - 15 * clips) / given.get('shard-size', 1024) | int(1024)) | round(0, 'ceil'),
      clips * (1 / given.get('episode-sampling-rate', 0.1) | float(0.1)) | int) }}
    workers: "{{ given.get('dataloader-num-workers', 8) }}"
    remedy: Add episodes, or add shard-size={{ max(1, (frames - 15 * clips) // readers) }} to `overrides`.
  source:
    generate: {clips: 64, size: 320x240, frames: 256}

experiments:
  finetune:
    floor: 200
    values:
      batch: "{{ given.get('global-batch-size', 64) }}"
    samples_per_step: "{{ values.batch | int * given.get('gradient-accumulation-steps', 1) | int }}"

constraints:
  - holds: "{{ values.batch | int % gpus == 0 }}"
    message: the GPUs do not divide global-batch-size {{ values.batch }}, which `overrides` can change

tiers:
  dryrun: {steps: 10}

launch:
  # As upstream, one GPU goes without torchrun, under which the Trainer would wrap the model in DDP.
  launcher:
    - "{{ python if gpus > 1 }}"
    - "{{ '-m' if gpus > 1 }}"
    - "{{ 'torch.distributed.run' if gpus > 1 }}"
    - "{{ '--nnodes=' ~ nodes if gpus > 1 }}"
    - "{{ '--nproc_per_node=' ~ gpus_per_node if gpus > 1 }}"
    - "{{ '--node_rank=<node_rank>' if gpus > 1 }}"
    - "{{ '--master_addr=<master_addr>' if gpus > 1 }}"
    - "{{ '--master_port=<port>' if gpus > 1 }}"
    - "{{ '--no-python' if gpus > 1 }}"
    - "{{ 'bash' if gpus > 1 }}"
    - "{{ rank_wrapper if gpus > 1 }}"
  command: ["{{ python }}", gr00t/experiment/launch_finetune.py]
  compose:
    - "{{ python }}"
    - -c
    - |
      import runpy, tyro
      from gr00t.configs.finetune_config import FinetuneConfig
      if path := tyro.cli(FinetuneConfig).modality_config_path:
          runpy.run_path(path)
  style: flags
  overrides:
    - base-model-path={{ assets.model }}
    - dataset-path={{ data_root }}
    - embodiment-tag={{ options.embodiment }}
    - "{{ 'modality-config-path=' ~ options.modality_config if options.modality_config }}"
    - num-gpus={{ gpus }}
    - global-batch-size={{ values.batch }}
    - gradient-accumulation-steps=1
    - output-dir={{ output_dir }}
    - dataloader-num-workers=8
    # The loss is logged every 10 steps, so a run ends on a multiple of 10.
    - max-steps={{ (stop_step + 9) // 10 * 10 if stop_step else 8000 }}
    - save-steps={{ early_save or ((stop_step + 9) // 10 * 10 if stop_step else 2000) }}
    - save-total-limit=2
    - "{{ 'use-wandb' if wandb }}"
    - "{{ 'wandb-project=' ~ wandb_project if wandb }}"
  resume: [resume-from-checkpoint]
  reserved: [num-gpus, output-dir, experiment-name, dataset-path, resume-from-checkpoint]
  silent_steps: 10

checkpoints:
  glob: checkpoint-*
  require:
    - trainer_state.json
    - "*.safetensors"
    - experiment_cfg/*
    # optimizer.pt on one GPU, and DeepSpeed's global_stepN/*_optim_states.pt on several.
    - "{{ '**/*optim*.pt' if 'save-only-model' not in given }}"
    - "{{ 'scheduler.pt' if 'save-only-model' not in given }}"

training:
  resumes: true
  # Each rank reads shards of its own, so two shapes never have the same samples in a step.
  same_batch: ["global-batch-size={{ gpus }}"]

# Each flag that keeps the result also changes which samples or noise a step gets, so no twin expects the same.
twins:
  # The launcher copies this flag by hand, through two configs, over the checkpoint's own value.
  state_dropout: {overrides: [state-dropout-prob=0.9], expect: different}

logs:
  steps: "\\{'loss': (?P<loss>[^,}]+)(?:, 'grad_norm': (?P<grad_norm>[^,}]+))?"
  bar: {total: max_steps}
  loss_every: 10
  # The Trainer's NaN filter prints 0.0 in place of a loss that is not finite.
  zero_loss_fails: true
  checkpoint: Copying experiment config directory
  resumed: 'Current global step: (?P<step>\d+)'
  signatures:
    - cause: missing_library
      pattern: [Could not load libtorchcodec, "Video backend 'torchcodec' is not available"]
      remedy: torchcodec needs the libraries of FFmpeg 4 to 7, not 8. Install them, or load them with `site.modules`.
    - cause: missing_library
      pattern: [CUDA_HOME is unset, CUDA_HOME does not exist]
      remedy: DeepSpeed needs the CUDA toolkit. Set CUDA_HOME in `site.variables`, or load it with `site.modules`.
    - {cause: shape_mismatch, pattern: [does not match the launcher WORLD_SIZE, must be divisible by num_gpus]}
    - {cause: config_error, pattern: Modality config path does not exist}
    - {cause: dataset_error, pattern: not found in feature config}
log_variables:
  max_steps: "{{ given.get('max-steps') or ((stop_step + 9) // 10 * 10 if stop_step else 8000) }}"

requires:
  compute_capability: "8.0"
  tools: [ffmpeg, gcc]
  python_headers: true
  environment_gb: 20
  # A checkpoint, and the final model beside it.
  checkpoint_gb: 35

as_shipped:
  mentions:
    - {text: *backbone, files: [gr00t/experiment/launch_finetune.py]}
    - {text: "{{ options.model }}", files: [README.md]}
    - {text: GROOT_PATCH_MISTRAL, files: [gr00t/__init__.py]}
  defaults: {dataloader-num-workers: 2, max-steps: 10000, save-steps: 1000, save-total-limit: 5}
  departures:
    - "{% if nodes > 1 %}The release's launcher is for one node; torchrun's standard flags are used.{% endif %}"
  launch_scripts: [examples/finetune.sh]

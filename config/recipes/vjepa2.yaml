name: vjepa2
description: V-JEPA 2 and 2.1 pre-training (facebookresearch/vjepa2).

options:
  # The config names its app, so one under configs/train_2_1 runs V-JEPA 2.1.
  config: configs/train/vitg16/pretrain-256px-16f.yaml
  flops_per_sample: "0"

environment:
  requirements: [requirements.txt]
  older_cuda: cu126

variables:
  PYTHONPATH: "{{ workdir }}"

dataset:
  layout: video_list
  # With less than one batch for each rank, the loader spins for ever.
  batch_per_rank: 24
  batch_key: data.batch_size
  split_over: world
  source:
    generate: {clips: 6144, size: 256x256, frames: 32, fps: 4}

experiments:
  pretrain:
    floor: 200
    values:
      batch: "{{ given.get('data.batch_size', 24) }}"
    samples_per_step: "{{ values.batch | int * gpus }}"
    flops_per_step: "{{ options.flops_per_sample | float * values.batch | int * gpus }}"

launch:
  kind: per_gpu
  launcher: [bash, "{{ rank_wrapper }}"]
  command: ["{{ python }}", "{{ files_dir }}/launch.py", "{{ config_file }}"]
  compose: ["{{ python }}", "{{ files_dir }}/launch.py", "{{ config_file }}", --check]
  style: file
  base_config: "{{ options.config }}"
  overrides:
    - folder={{ output_dir | tojson }}
    - data.datasets={{ [data_root ~ '/clips.csv'] | tojson }}
    - data.datasets_weights=[1.0]
    - data.dataset_fpcs=[16]
    - data.batch_size={{ values.batch }}
    - meta.load_checkpoint=true
    # A save comes only at the end of an epoch, so a short run is one epoch. A resumed one is stopped after its next.
    - optimization.ipe={{ stop_step or 300 }}
    # For the resume check it goes three steps into a second. All are in the warm-up, which no epoch count changes.
    - "{{ 'optimization.epochs=2' if early_save else 'optimization.epochs=1' if stop_step and not resume_path }}"
    - "{{ 'meta.save_every_freq=-1' if stop_step }}"
    - "{{ '+img_data=null' if 'img_data.datasets' not in given }}"
  reserved: [folder, data.datasets, meta.load_checkpoint]
  silent_steps: 10
  files:
    launch.py: |
      """One rank. The release's own launchers either submit a job or ignore their ranks' exit codes."""

      import importlib
      import os
      import sys

      import yaml

      if __name__ == "__main__":
          with open(sys.argv[1], encoding="utf-8") as file:
              config = yaml.safe_load(file)
          if "--check" in sys.argv:
              importlib.import_module(f"app.{config['app']}.train")
              sys.exit()

          # The trainer takes SLURM_LOCALID for its device's name, which is wrong on a part of a node.
          local_rank, visible = os.environ["LOCAL_RANK"], os.environ.get("CUDA_VISIBLE_DEVICES")
          device = local_rank if visible is None else visible and visible.split(",")[int(local_rank)]
          os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["SLURM_LOCALID"] = device

          import torch.distributed

          # The trainer's own rendezvous has a fixed port, and goes on alone when it fails.
          torch.distributed.init_process_group("nccl" if device else "gloo")
          importlib.import_module("app.scaffold").main(config["app"], args=config)
          torch.distributed.destroy_process_group()

# A save prints nothing, so the disk is the evidence. 2 writes latest.pt, and 2.1 latest.pth.tar.
checkpoints:
  glob: latest.p*

training: {resumes: true}

# Turning off its recomputation or its fused attention would not fit in a GPU's memory.
twins:
  seed: {overrides: [+meta.seed=4321], expect: different}

logs:
  steps: '\[(?P<epoch>\d+), +(?P<itr>\d+)\] loss: (?P<loss>\S+)(?: .{0,300}?\[iter: (?P<ms>[\d.]+) ms\])?'
  steps_per_epoch: ipe
  running_mean: true
  every_rank: true
  nonfinite: ['loss is nan', 'avg\. loss -?(?:nan|inf)']
  # For a job whose disk is not at hand: an epoch's last line comes just before its save, and a failed save is logged.
  checkpoint: 'avg\. loss '
  rank: 'Initialized \(rank/world-size\) (?P<rank>\d+)/(?P<world>\d+)'
  signatures:
    - cause: no_checkpoint
      pattern: Encountered exception when saving checkpoint
      fatal: true
      remedy: The trainer could not save, and went on. Check the space and permissions of `checkpoint_dir`.
    - {cause: checkpoint_corrupt, pattern: Encountered exception when loading checkpoint, explains: exception}
    - {cause: rendezvous, pattern: [Distributed training not available, SLURM vars not set], fatal: true}
    - {cause: dataset_error, pattern: [Exceeded max retries, Frames per clip not properly specified]}
log_variables:
  ipe: "{{ given.get('optimization.ipe') or stop_step or 300 }}"

requires:
  compute_capability: "8.0"
  environment_gb: 10
  checkpoint_gb: 17

as_shipped:
  departures:
    - Each rank is started by the recipe's launch.py, which makes the process group.
    - "{{ options.config }}: one list of clips, with 16 frames a clip and a batch of {{ values.batch }}, in place of its datasets."
    - "{% if stop_step %}The run is one epoch of {{ stop_step }} steps, with no numbered checkpoint.{% endif %}"
    - "{% if '2_1' in options.config and 'img_data.datasets' not in given %}Co-training on images is off.{% endif %}"
  launch_scripts: [app/main.py, app/main_distributed.py]

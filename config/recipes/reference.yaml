name: reference
description: Seatrial's own small video diffusion transformer, and the canary for any other release.
embedded: ../../trainers/reference
cpu: true
cpus_per_gpu: 4

options:
  preset: small
choices:
  preset: [small, h100]

environment:
  # As constraints, the pins bring CUDA's libraries only if the torch build that uv picks needs them.
  requirements: [requirements.in]
  constraints: [requirements.txt]
  older_cuda: cu126
  setup:
    # Compiles the bytecode once here, not on every rank of the first run.
    - ["{{ python }}", -c, "import torch.distributed.run, torch.distributed.fsdp, torch.distributed.checkpoint"]

variables:
  PYTHONPATH: "{{ workdir }}"
  IMAGINAIRE_OUTPUT_ROOT: "{{ output_dir }}"
  OMP_NUM_THREADS: "1"

assets:
  tokenizer:
    repo: timm/resnet18.a1_in1k
    files: [model.safetensors]

dataset:
  layout: camera_tree
  complete_footage: true

experiments:
  E1:
    title: causal student
    floor: 10
    overrides: [experiment=causal_student]
    shapes: &split_sequence
      1: {fsdp: "{{ gpus }}", cp: "{{ gcd(gpus, 2) }}"}
      8: {fsdp: "{{ gpus_per_node }}", cp: "{{ gcd(gpus, 8) }}"}
  E2:
    title: bidirectional teacher
    floor: 10
    overrides: [experiment=bidirectional_teacher]
    shapes: *split_sequence
  E3:
    title: self-forcing distillation
    floor: 50
    overrides: [experiment=self_forcing]
    shapes:
      1: {fsdp: "{{ gpus }}"}
      8: {fsdp: "{{ gpus_per_node }}", cp: "{{ gcd(gpus // 8, 8) if gpus % 8 == 0 else 1 }}"}

launch:
  launcher:
    - "{{ python }}"
    - -m
    - torch.distributed.run
    - --nnodes={{ nodes }}
    - --nproc-per-node={{ gpus_per_node }}
    - --node-rank=<node_rank>
    - --master-addr=<master_addr>
    - --master-port=<port>
    - --no-python
    - bash
    - "{{ rank_wrapper }}"
  command: ["{{ python }}", -m, reference_trainer.train]
  compose: ["{{ python }}", -m, reference_trainer.train, --cfg, job, --resolve]
  overrides:
    - preset={{ options.preset }}
    - job.name={{ job_name }}
    - trainer.device={{ 'cuda' if device == 'gpu' else 'cpu' }}
    - trainer.max_iter={{ stop_step or 1000 }}
    - checkpoint.save_iter={{ early_save or stop_step or 100 }}
    - model.config.fsdp_shard_size={{ fsdp }}
    - model_parallel.context_parallel_size={{ cp }}
    - dataloader_train.data_root={{ data_root | hydra }}
    - dataloader_train.repeat_factor=200
  shape_keys:
    fsdp: model.config.fsdp_shard_size
    cp: model_parallel.context_parallel_size
  reserved: [experiment, job.name, trainer.device, dataloader_train.data_root]
  silent_steps: 10

checkpoints:
  glob: reference/*/checkpoints/iter_*
  require: [.metadata]
  pointer: latest_checkpoint.txt

training: {resumes: true, exact_resume: true}

twins:
  seed: {overrides: [trainer.seed=4321], expect: different, experiments: [E1]}
  unsharded:
    overrides: ["{{ 'model.config.fsdp_shard_size=1' if fsdp > 1 }}"]
    experiments: [E1]

logs:
  rank: 'Rank (?P<rank>\d+) of (?P<world>\d+) on node (?P<node>\S+)'
  throughput: 'Samples per step: (?P<samples>\d+) \| FLOPs per step: (?P<flops>\S+)'

metrics:
  eval_loss: {pattern: 'Evaluation loss: (?P<value>\S+)', better: lower, experiments: [E1]}

evaluate:
  experiments: [E1]
  files: [reference_evaluation.py]
  command: ["{{ python }}", "{{ files_dir }}/reference_evaluation.py", "{{ checkpoint }}", "{{ arguments | tojson }}"]

requires:
  python_headers: true
  environment_gb: 1
  checkpoint_gb: 0.05

name: torchtitan
description: Pre-training with torchtitan 0.2 (pytorch/torchtitan), with one experiment for each kind of parallelism.

framework:
  modules: [torchtitan.train]
  keep: [checkpoint.enable, checkpoint.no-last-save-model-only, metrics.log_freq, debug.seed]

options:
  # The debug models train on text and a tokenizer that come with the checkout.
  config: torchtitan/models/llama3/train_configs/debug_model.toml
  moe_config: torchtitan/models/deepseek_v3/train_configs/debug_model.toml
  module: torchtitan.train
  torch: torch==2.13.0
  # With `drawn`, each shape starts from other weights, and gradients cannot be compared.
  first_weights: seed_checkpoint
choices:
  first_weights: [seed_checkpoint, drawn]

environment:
  requirements: [requirements.txt]
  # torchtitan names no torch, and its tokenizer does not load with tokenizers 1.0.
  packages: ["{{ options.torch }}", tokenizers<1]
  older_cuda: cu126

variables:
  PYTHONPATH: "{{ workdir }}"

# `fsdp` is the size of a group of shards. Data-parallel ranks beyond it hold replicas.
experiments:
  fsdp:
    title: FSDP2
    floor: 10
    values: &dense
      config: "{{ options.config }}"
      # Half of a rank's batch, if `overrides` give an even one. The recipe does not read the TOML file.
      half: &half >-
        {% set batch = given.get('training.local_batch_size', 1) | int %}{{ batch // 2 if batch is even and pp == 1 }}
    shapes:
      1: {fsdp: "{{ gpus }}"}
  hsdp:
    title: FSDP2 with replicas
    floor: 10
    values: *dense
    shapes:
      1: {fsdp: "{{ gpus_per_node if gpus > gpus_per_node else gpus // gcd(gpus, 2) }}"}
  tp:
    title: tensor parallelism
    floor: 10
    values: *dense
    shapes:
      1: {fsdp: &the_rest "{{ gpus // gcd(gpus, 2) }}", tp: &two "{{ gcd(gpus, 2) }}"}
  pp:
    title: pipeline parallelism
    floor: 10
    values: *dense
    shapes:
      1: {fsdp: *the_rest, pp: *two}
  cp:
    title: context parallelism
    floor: 10
    values: *dense
    shapes:
      1: {fsdp: *the_rest, cp: *two}
  ep:
    title: expert parallelism
    floor: 10
    values: {config: "{{ options.moe_config }}", half: *half}
    shapes:
      1: {fsdp: "{{ gpus }}", ep: "{{ gcd(gpus, 8) }}"}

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
  command: ["{{ python }}", -m, "{{ options.module }}"]
  compose:
    - "{{ python }}"
    - -c
    - __import__({{ options.module | tojson }}); from torchtitan.config import ConfigManager; ConfigManager().parse_args()
  style: joined_flags
  # There is no `resume`: torchtitan goes on from the newest checkpoint in its folder, and then ignores the seed.
  overrides:
    - job.config_file={{ values.config }}
    - job.dump_folder={{ output_dir }}
    - "{{ 'training.steps=%d' % stop_step if stop_step }}"
    - metrics.log_freq=1
    - debug.seed=1
    - checkpoint.enable
    - checkpoint.folder=checkpoint
    - "{{ 'checkpoint.interval=%d' % (early_save or stop_step) if stop_step }}"
    - "{{ 'checkpoint.no-last-save-model-only' if 'checkpoint.create_seed_checkpoint' not in given }}"
    - "{{ 'checkpoint.initial_load_path=%s/checkpoint/step-0' % prepared if prepared and options.first_weights != 'drawn' }}"
    - parallelism.data_parallel_shard_degree={{ gcd(fsdp, dp) }}
    - parallelism.data_parallel_replicate_degree={{ dp // gcd(fsdp, dp) }}
    - parallelism.tensor_parallel_degree={{ tp }}
    - parallelism.pipeline_parallel_degree={{ pp }}
    - parallelism.context_parallel_degree={{ cp }}
    - parallelism.expert_parallel_degree={{ ep }}
  shape_keys:
    fsdp: parallelism.data_parallel_shard_degree
    tp: parallelism.tensor_parallel_degree
    pp: parallelism.pipeline_parallel_degree
    cp: parallelism.context_parallel_degree
    ep: parallelism.expert_parallel_degree
  reserved: [job.dump_folder, checkpoint.folder, parallelism.data_parallel_replicate_degree]
  silent_steps: 1

prepare_once:
  overrides:
    - "{{ 'checkpoint.create_seed_checkpoint' if options.first_weights != 'drawn' and 'checkpoint.initial_load_path' not in given }}"

checkpoints:
  glob: checkpoint/step-*
  require: [.metadata]

training: {resumes: true, exact_resume: true}

twins:
  accumulation:
    - "{% if values.half %}training.local_batch_size={{ values.half }}{% endif %}"
    - "{% if values.half %}training.global_batch_size={{ given.get('training.global_batch_size', 2 * values.half | int * dp) }}{% endif %}"
  recomputation: [activation_checkpoint.mode=full]
  compilation: ["{{ 'compile.enable' if device == 'gpu' }}"]
  # The data is not shuffled, so the seed decides the first weights alone.
  seed:
    overrides: ["{{ 'debug.seed=4321' if options.first_weights == 'drawn' and 'checkpoint.initial_load_path' not in given }}"]
    expect: different

logs:
  format: torchtitan

requires:
  python_headers: true
  environment_gb: 10
  checkpoint_gb: 0.5

name: unirl
description: UniRL's FlowGRPO on Stable Diffusion 3.5, on a Ray cluster (Tencent-Hunyuan/UniRL).

options:
  # Later releases have moved it to diffusion/sd3/, where the command finds it.
  config: diffusion/sd3_trainside
  engine: vllm
  python: "3.12"
choices:
  engine: [vllm, sglang]

environment:
  python: "{{ options.python }}"
  # The dependencies alone: installing the project would write an egg-info folder into the checkout.
  requirements: [pyproject.toml]
  extras: ["{{ options.engine }}", train, infer]
  uv_options: ["{{ '--prerelease=allow' if options.engine == 'sglang' }}"]
  variables:
    VLLM_USE_PRECOMPILED: "1"

variables:
  PYTHONPATH: "{{ workdir }}"
  PRETRAINED_MODEL: "{{ assets.model }}"
  TRITON_CACHE_DIR: <tmp>/triton
  RAY_ADDRESS: <master_addr>:<port>
  RAY_TMPDIR: <tmp>
  RAY_USAGE_STATS_ENABLED: "0"
  # Ray would fold the warnings of several workers into one line, seconds later.
  RAY_DEDUP_LOGS: "0"

assets:
  model:
    repo: &model stabilityai/stable-diffusion-3.5-medium
    files: [model_index.json, scheduler/*, text_encoder*/*, tokenizer*/*, transformer/*, vae/*]
    ignore: ["*fp16*"]
  reward:
    repo: &reward yuvalkirstain/PickScore_v1
    files: ["*.json", "*.safetensors"]
  processor:
    repo: &processor laion/CLIP-ViT-H-14-laion2B-s32B-b79K
    files: ["*.json", "*.txt"]

experiments:
  grpo:
    floor: 10
    values:
      samples: "{{ given.get('batch_size', 48) | int * given.get('sampling.samples_per_prompt', 16) | int }}"
      updates: "{{ given.get('stack.num_updates_per_batch', 2) }}"
    samples_per_step: "{{ values.samples if options.config.endswith('/sd3_trainside') else 0 }}"

# From the numbers that sd3_trainside ships with, so that a plan needs no checkout. `compose` uses the checkout's.
constraints:
  - holds: "{{ not options.config.endswith('/sd3_trainside') or values.samples | int % (gpus * values.updates | int) == 0 }}"
    message: >-
      batch_size x samples_per_prompt = {{ values.samples }} samples do not divide into
      {{ values.updates }} updates (num_updates_per_batch) on each GPU

tiers:
  dryrun: {steps: 2}

launch:
  kind: driver
  services:
    head:
      - &ray "{{ env_dir }}/bin/ray"
      - start
      - --head
      - --block
      - --node-ip-address=<master_addr>
      - --port=<port>
      - &gpus --num-gpus={{ gpus_per_node if device == 'gpu' else 0 }}
      - --include-dashboard=false
      - --disable-usage-stats
    worker:
      # It joins once the head shows its resources: one that starts beside a slow head gives up.
      - bash
      - -c
      - until [[ $("$0" status 2>/dev/null) == *CPU* ]]; do sleep 1; done; exec "$0" "$@"
      - *ray
      - start
      - --block
      - --address=<master_addr>:<port>
      - *gpus
      - --disable-usage-stats
    # The trainer waits without a word, and for ever, for a node that has not joined.
    ready:
      - "{{ python }}"
      - -c
      - import ray, sys; ray.init(); sys.exit(sum(node["Alive"] for node in ray.nodes()) < {{ nodes }})
    # Without this file Ray's head asks cloud metadata addresses where it is.
    home: {ray_bootstrap_config.yaml: "{}"}
  command:
    - "{{ python }}"
    - -m
    - unirl.train_diffusion
    - &config >-
      --config-name={{ 'diffusion/sd3/sd3_trainside'
      if options.config == 'diffusion/sd3_trainside' and not glob(workdir, 'examples/diffusion/sd3_trainside.yaml')
      and glob(workdir, 'examples/diffusion/sd3/sd3_trainside.yaml') else options.config }}
  compose:
    - "{{ python }}"
    - -c
    # Hydra composes the config. The batch geometry, the trainer would check only once it holds its GPUs.
    - |
      import subprocess, sys, yaml
      done = subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.PIPE, text=True)
      if done.returncode:
          sys.exit(done.returncode)
      # Imports may print before the config does.
      config = yaml.safe_load(done.stdout[done.stdout.index("num_devices:") :])
      gpus, updates = config["num_devices"], config["stack"].get("num_updates_per_batch", 1)
      samples = config["batch_size"] * config["sampling"]["samples_per_prompt"]
      if config.get("layout", "colocate") == "colocate" and samples % (gpus * updates):
          sys.exit(f"{samples} samples do not divide into {updates} updates on each of {gpus} GPUs")
    - -m
    - unirl.train_diffusion
    - *config
    - --cfg
    - job
    - --resolve
  overrides:
    - num_devices={{ gpus }}
    - ++devices_per_node={{ gpus_per_node }}
    - "{{ '++num_rollouts=' ~ stop_step if stop_step }}"
    # Saving is off unless it is asked for.
    - ++save_interval={{ early_save or stop_step or 25 }}
    - ++save_dir={{ output_dir | hydra }}
    - hydra.run.dir={{ (output_dir ~ '/hydra') | hydra }}
    - ++logging.report_to_wandb={{ 'true' if wandb else 'false' }}
    - "{{ '++logging.project_name=' ~ wandb_project | hydra if wandb }}"
    - "{{ '++logging.run_name=${oc.env:WANDB_NAME}' if wandb }}"
  resume: ["++load_dir={{ resume_path | hydra }}"]
  reserved: [num_devices, devices_per_node, save_dir, load_dir, hydra.run.dir]
  silent_steps: 1

checkpoints:
  glob: checkpoint-*
  require: [checkpoint.pt, trainer_state.json]

# Workers may draw several samples for one prompt.
training: {shared_batches: true}

twins:
  recomputation:
    - "{{ '++backend.fsdp_cfg.activation_checkpointing=true' if options.config.endswith('/sd3_trainside') }}"
  deferred_sync:
    - "{{ '++backend.fsdp_cfg.defer_grad_sync=true' if options.config.endswith('/sd3_trainside') and gpus > 1 }}"

logs:
  steps: 'rollout (?P<step>\d+)/\d+ +reward=\S+ .{0,80}?loss=(?P<loss>[^\s\]]+)(?: gn=(?P<grad_norm>[^\s\]]+))?'
  nonfinite:
    # Only a worker's warning: the trainer skips the update and goes on.
    - non-finite grad norm
    - 'rollout (?P<step>\d+)/\d+ .{0,2000}?(?:reward|loss|gn)=[-+]?(?:nan|inf)'
  checkpoint: Saving checkpoint at rollout
  resumed: 'resuming at rollout (?P<step>\d+)'
  signatures:
    - cause: shape_mismatch
      pattern: [must be divisible by devices_per_node, not divisible by dp_size, must evenly divide the per-worker]

requires:
  driver: "{{ '580' if options.engine == 'sglang' else '525.60.13' }}"
  glibc: "{{ '2.34' if options.engine == 'sglang' else '2.28' }}"
  socket_path: ray/session_2026-01-31_10-01-02_123456_4194304/sockets/plasma_store.1
  environment_gb: 20
  checkpoint_gb: 6

as_shipped:
  mentions:
    - {text: *model, files: &configs [examples/diffusion/**/sd3_trainside.yaml]}
    - {text: *reward, files: *configs}
    - {text: *processor, files: *configs}
  defaults: {num_rollouts: 100, save_interval: 0}
  departures:
    - Ray is started by the recipe, with no dashboard, and ends with the run.
  launch_scripts: [examples/run_experiment_*.sh]

name: omnidreams
description: NVIDIA OmniDreams post-training (nv-tlabs/omni-dreams).
workdir: post-training
min_gpus: 8

options:
  cuda: cu128
  hf_org: nvidia
  checkpoint_revision: main
  data_repo: nvidia/PhysicalAI-Autonomous-Vehicles-NuRec
  data_revision: "26.01"
  data_subpath: sample_set/26.01_release
  data_include: "*_rgb.mp4 *_hdmap.mp4 *_prompt.txt *.prompt.txt"
  data_ignore: ""
choices:
  cuda: [cu128, cu130]

config_from_env:
  OMNI_CACHE_DIR: cache_dir
  OMNI_DREAMS_HF_ORG: options.hf_org
  OMNI_HF_CKPT_REVISION: options.checkpoint_revision
  OMNI_HF_DATA_REPO: options.data_repo
  OMNI_HF_DATA_REVISION: options.data_revision
  OMNI_HF_DATA_SUBPATH: options.data_subpath
  OMNI_HF_DATA_INCLUDE: options.data_include
  OMNI_HF_DATA_IGNORE: options.data_ignore
  OMNI_LOCAL_DATA_SOURCE: dataset.path
  OMNI_MIN_SETUP_FREE_GB: min_free_gb.cache
  OMNI_MIN_WORKTREE_FREE_GB: min_free_gb.release
  OMNI_MIN_TRAIN_FREE_GB: min_free_gb.checkpoints

environment:
  sync: true
  extras: ["{{ options.cuda }}"]
  # transformer_engine opens the CUDA libraries by their unversioned names.
  link_libraries: [nvidia/*/lib/lib*.so.*]
  # Training runs `uvx "hf>=1.3.5" download`. An installed tool needs no network, and this one
  # lives and goes with the environment.
  variables:
    UV_TOOL_DIR: &tools "{{ env_dir }}/tools"
  setup:
    - [uv, tool, install, --force, --python, "{{ python }}", hf>=1.3.5]

variables:
  UV_TOOL_DIR: *tools
  PYTHONPATH: "{{ workdir }}/packages/cosmos-cuda:{{ workdir }}/packages/cosmos-oss:{{ workdir }}"
  CUDA_HOME: "{{ glob(site_packages, 'nvidia') | join }}"
  LD_LIBRARY_PATH: >-
    {% for folder in glob(site_packages, 'nvidia/*/lib') + glob(site_packages, 'nvidia/*/*/lib') -%}
    {{ folder }}:{{ '<inherited>' if loop.last }}{% endfor %}
  IMAGINAIRE_OUTPUT_ROOT: "{{ output_dir }}"
  IMAGINAIRE_CACHE_DIR: "{{ cache }}/imaginaire4-cache"
  OMNI_DREAMS_HF_ORG: "{{ options.hf_org }}"
  # Left over in a shell, this would end a run after two steps and skip loading the weights.
  COSMOS_SMOKE: "0"
  # The trainer names its W&B run after job.name, which must stay the same when a run is resumed.
  WANDB_TAGS: "{{ experiment ~ '_<job_id>' if wandb }}"

assets:
  student:
    repo: &models "{{ options.hf_org }}/omni-dreams-models"
    revision: "{{ options.checkpoint_revision }}"
    files: [&student single_view/student-init/a12bf26e-8855-4ff0-a651-e7c2a0cb0697_model.pt]
    experiments: [E1, E3]
  teacher:
    repo: *models
    revision: "{{ options.checkpoint_revision }}"
    files: [&teacher single_view/teacher/3b4c21d0-7b77-4694-9d9d-6ac9b6dbba51_model.pt]
    experiments: [E2, E3]
  tokenizer:
    repo: nvidia/Cosmos-Predict2-2B-Video2World
    files: [tokenizer/tokenizer.pth]
  text_encoder:
    repo: &reason nvidia/Cosmos-Reason1-7B
    revision: &reason_commit 3210bec0495fdc7a8d3dbb8d58da5711eab4b423

dataset:
  layout: camera_tree
  cameras: [camera_front_wide_120fov]
  min_frames: 93
  held_out: 0.05
  transcode: false
  # decord's wheel has no AV1 decoder.
  cannot_decode: [av1]
  source:
    repo: "{{ options.data_repo }}"
    revision: "{{ options.data_revision }}"
    subpath: "{{ options.data_subpath }}"
    include: "{{ options.data_include }}"
    ignore: "{{ options.data_ignore }}"

experiments:
  E1:
    title: student-init
    floor: 10
    values: {config: causal_cosmos2, shipped_cp: 4, shipped_steps: 150000, shipped_save: 10, logged: 100}
    overrides: [experiment=causal_cosmos2_2B_single_view_chunk2_t24_hdmap_vae]
    shapes: &split_sequence
      8: {fsdp: 8, cp: 8}
      128: {fsdp: 16, cp: 8}
      256: {fsdp: 32, cp: 8}
  E2:
    title: teacher
    floor: 10
    values: {config: causal_cosmos2, shipped_cp: 8, shipped_steps: 150000, shipped_save: 1000, logged: 100}
    overrides: [experiment=teacher_cosmos2_2B_single_view_t24_hdmap_vae]
    shapes: *split_sequence
  E3:
    title: self-forcing
    floor: 50
    values: {config: self_forcing, shipped_cp: 1, shipped_steps: 10000, shipped_save: 50, logged: 50}
    overrides: [experiment=cosmos_v2_2b_SF_res720p_fps30_i2v_hdmap_chunk2_vae_encode_loc6_release]
    shapes:
      8: {fsdp: 8, cp: 1}
      16: {fsdp: 8, cp: 2}
      32: {fsdp: 8, cp: 4}
      64: {fsdp: 8, cp: 8}
      128: {fsdp: 16, cp: 8}
      256: {fsdp: 32, cp: 8}

constraints:
  - holds: "{{ experiment != 'E3' or fsdp > 1 }}"
    message: fsdp_shard_size must be 2 or more, since only FSDP casts E3's weights to bfloat16
  - holds: "{{ fsdp > 1 or gpus == 1 or given.get('trainer.distributed_parallelism') == 'ddp' }}"
    message: fsdp_shard_size must be 2 or more, since only FSDP sums the ranks' gradients

tiers:
  dryrun: &no_validation
    overrides: [trainer.run_validation=false]
  fullrun_noeval: *no_validation

launch:
  launcher:
    - "{{ python }}"
    - -m
    - torch.distributed.run
    - --nnodes={{ nodes }}
    - --nproc_per_node={{ gpus_per_node }}
    - --node_rank=<node_rank>
    - --master_addr=<master_addr>
    - --master_port=<port>
    - --no-python
    - "{{ release }}/samples/post-training/triton_per_rank_wrap.sh"
  command:
    - "{{ python }}"
    - -m
    - scripts.train
    - &config --config=omnidreams/_src/omnidreams/configs/{{ values.config }}/config.py
    - --
  compose:
    - "{{ python }}"
    - -c
    - |
      import importlib.util, re, runpy, subprocess, sys, torch
      subprocess.run(["uvx", "hf>=1.3.5", "--help"], stdout=subprocess.DEVNULL, check=True)
      no_gpu = not torch.cuda.is_available()
      if no_gpu and importlib.util.find_spec("transformers"):
          # The config's imports ask for both, though composing it uses neither.
          import transformers.utils
          transformers.utils.is_flash_attn_2_available = lambda: True
          torch.cuda.current_device = lambda: 0
      try:
          runpy.run_module("scripts.train", run_name="__main__")
      except Exception as error:
          needs_gpu = r"libcuda\.so|NVIDIA driver|CUDA GPUs|CUDA driver|CUDA enabled|active drivers|NVML"
          if not (no_gpu and re.search(needs_gpu, str(error))):
              raise
          print(error, file=sys.stderr)
          sys.exit(77)
    - *config
    - --dryrun
    - --
  overrides:
    - job.name={{ job_name }}
    - model.config.fsdp_shard_size={{ fsdp }}
    - model_parallel.context_parallel_size={{ cp }}
    # Without it E3 ends after one pass over the clips, below its floor.
    - dataloader_train.repeat_factor=200
    - dataloader_train.data_root={{ data_root | hydra }}
    - dataloader_val.data_root={{ data_root | hydra }}
    - job.wandb_mode={{ '${oc.env:WANDB_MODE}' if wandb else 'disabled' }}
    - "{% if stop_step %}trainer.max_iter={{ stop_step }}{% endif %}"
    - "{% if stop_step %}checkpoint.save_iter={{ early_save or stop_step }}{% endif %}"
    # Past this threshold only some steps are logged, and the last one might not be among them.
    - "{% if (stop_step or 0) > values.logged | int %}trainer.callbacks.iter_speed.hit_thres={{ stop_step }}{% endif %}"
  shape_keys:
    fsdp: model.config.fsdp_shard_size
    cp: model_parallel.context_parallel_size
    tp: model_parallel.tensor_model_parallel_size
    pp: model_parallel.pipeline_model_parallel_size
  reserved: [experiment, job.name, dataloader_train.data_root, dataloader_val.data_root]

# E3's save line never reaches stdout, so the disk is the evidence.
checkpoints:
  glob: "*/*/*/checkpoints/iter_*"
  require:
    - model/.metadata
    - trainer/.metadata
    - "{{ 'optim_net' if experiment == 'E3' else 'optim' }}/.metadata"
    - "{{ 'scheduler_net' if experiment == 'E3' else 'scheduler' }}/.metadata"
    - "{{ 'optim_fake_score/.metadata' if experiment == 'E3' }}"
    - "{{ 'scheduler_fake_score/.metadata' if experiment == 'E3' }}"
  pointer: latest_checkpoint.txt

# The same job.name resumes by itself. Neither the data's position nor the random state is saved.
training: {resumes: true}

twins:
  # Two groups of half the size must train alike. E3 has no memory to spare for larger shards.
  hybrid_sharding:
    overrides: ["{{ 'model.config.fsdp_shard_size=' ~ fsdp // 2 if fsdp % 4 == 0 }}"]
    experiments: [E1, E2]

requires:
  gpu_affinity: true
  driver: "{{ '580' if options.cuda == 'cu130' else '570.124.06' }}"
  glibc: "2.35"
  compute_capability: "8.0"
  python_headers: true
  free_gb: {cache: 150, release: 20, checkpoints: 20}
  environment_gb: 20
  checkpoint_gb: 35

as_shipped:
  mentions:
    - {text: *student, files: &setup [samples/post-training/setup_env.sh]}
    - {text: *teacher, files: *setup}
    - {text: *reason, files: &encoders [post-training/packages/cosmos-oss/cosmos_oss/checkpoints.py]}
    - {text: *reason_commit, files: *encoders}
    - text: nvidia/Cosmos-Predict2-2B-Video2World/tokenizer/tokenizer.pth
      files: [post-training/omnidreams/_src/omnidreams/configs/causal_cosmos2/defaults/tokenizer.py]
    - {text: /omni-dreams-models, files: &registry [post-training/omnidreams/checkpoints_omnidreams.py]}
    - {text: '"{{ options.hf_org }}"', files: *registry}
    - {text: '"{{ options.checkpoint_revision }}"', files: *registry}
    - {text: '"{{ options.data_repo }}"', files: &prepare [samples/post-training/prepare.py]}
    - {text: '"{{ options.data_revision }}"', files: *prepare}
    - {text: '"{{ options.data_subpath }}"', files: *prepare}
  defaults:
    trainer.max_iter: "{{ values.shipped_steps }}"
    checkpoint.save_iter: "{{ values.shipped_save }}"
    trainer.callbacks.iter_speed.hit_thres: "{{ values.logged }}"
    trainer.run_validation: "{{ 'true' if experiment == 'E2' }}"
  departures:
    - "{% if not site_environment %}The environment is built in the cache.{% endif %}"
    - torchrun is started directly, with the release's Triton wrapper.
    - job.name is new for each attempt, and data_root is the staged dataset, not post-training/data.
    - "{% if 'dataloader_train.repeat_factor' not in given %}dataloader_train.repeat_factor is 200, as in the release's launch script; its config has 1.{% endif %}"
    - "{% if [fsdp, cp] != [8, values.shipped_cp | int] %}{{ experiment }} on {{ gpus }} GPUs: FSDP {{ fsdp }} and CP {{ cp }}; its config has 8 and {{ values.shipped_cp }}.{% endif %}"
    - "{% if nodes > 1 %}The release ships no launch for several nodes; torchrun's standard flags are used.{% endif %}"
  launch_scripts: [samples/post-training/*.sh, samples/post-training/*.slurm]

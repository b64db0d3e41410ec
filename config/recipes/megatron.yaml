name: megatron
description: GPT pre-training with Megatron-LM (NVIDIA/Megatron-LM), on its mock data.
framework:
  modules: [megatron.training]
  keep: [log-interval]

options:
  script: pretrain_gpt.py
  # `transformer_engine` needs an environment that has it, such as NVIDIA's PyTorch container.
  layers: local
  # Pipeline stages and experts draw other weights than one GPU does, so `pp` and `ep` load theirs from a
  # checkpoint. With `drawn`, for a model that one GPU cannot hold, their gradients cannot be compared.
  first_weights: seed_checkpoint
choices:
  first_weights: [seed_checkpoint, drawn]
  layers: [local, transformer_engine]

environment:
  # Early releases of 3.11 pickle an enum in a way that Megatron's own checkpoints then refuse to load.
  python: "3.12"
  packages: [torch, numpy, packaging, pydantic, pybind11, pyyaml, regex, six, setuptools]
  older_cuda: cu126

variables:
  PYTHONPATH: "{{ workdir }}"
  CUDA_DEVICE_MAX_CONNECTIONS: "1"

# One GPU is each experiment's reference, with which the split model's gradients are compared.
experiments:
  dp:
    title: data parallel
    floor: 50
    values: &values
      batch: "{{ given.get('global-batch-size', max(128, 2 * dp)) }}"
      micro_batch: "{{ given.get('micro-batch-size', 2) }}"
    samples_per_step: "{{ values.batch }}"
  tp:
    title: tensor parallel
    floor: 50
    values: *values
    shapes: {1: {tp: 1}, 2: {tp: 2}}
    samples_per_step: "{{ values.batch }}"
  pp:
    title: pipeline parallel
    floor: 50
    values: *values
    shapes: {1: {pp: 1}, 2: {pp: 2}}
    samples_per_step: "{{ values.batch }}"
  ep:
    title: expert parallel
    floor: 50
    values: *values
    shapes: {1: {ep: 1}, 2: {ep: 2}}
    overrides: [num-experts=4, disable-bias-linear, moe-token-dispatcher-type=alltoall]
    samples_per_step: "{{ values.batch }}"

constraints:
  - holds: "{{ values.batch | int % (values.micro_batch | int * dp) == 0 }}"
    message: >-
      {{ dp }} data-parallel ranks with a micro-batch-size of {{ values.micro_batch }} do not divide
      global-batch-size {{ values.batch }}, which `overrides` can change

launch:
  kind: per_gpu
  launcher: [bash, "{{ rank_wrapper }}"]
  command: ["{{ python }}", "{{ files_dir }}/launch.py", "{{ cache }}/megatron-helpers", "{{ options.script }}"]
  style: flags
  overrides:
    - tensor-model-parallel-size={{ tp }}
    - pipeline-model-parallel-size={{ pp }}
    - context-parallel-size={{ cp }}
    - expert-model-parallel-size={{ ep }}
    - num-layers=4
    - hidden-size=256
    - num-attention-heads=8
    - seq-length=128
    - max-position-embeddings=1024
    - hidden-dropout=0
    - attention-dropout=0
    - bf16
    - micro-batch-size={{ values.micro_batch }}
    - global-batch-size={{ values.batch }}
    - lr=3e-4
    - min-lr=3e-5
    - lr-decay-style=cosine
    - lr-warmup-iters=5
    - "{{ 'mock-data' if 'data-path' not in given }}"
    - tokenizer-type=NullTokenizer
    # With its end-of-text token that is 8,192, which needs no padding at any shape.
    - vocab-size=8191
    - data-cache-path={{ output_dir }}/data-cache
    - transformer-impl={{ options.layers }}
    # These kernels come with Apex and Transformer Engine.
    - "{{ 'no-gradient-accumulation-fusion' if options.layers == 'local' }}"
    - "{{ 'no-masked-softmax-fusion' if options.layers == 'local' }}"
    - "{{ 'no-persist-layer-norm' if options.layers == 'local' }}"
    - "{{ 'no-rope-fusion' if options.layers == 'local' }}"
    - use-cpu-initialization
    - "{{ 'pretrained-checkpoint=' ~ prepared ~ '/checkpoints' if prepared }}"
    # The schedule and the order of the data follow train-iters, so a run stops early and leaves that alone.
    - train-iters={{ max(stop_step or 0, 2000) }}
    - "{{ 'exit-interval=' ~ stop_step if stop_step }}"
    - save={{ output_dir }}/checkpoints
    - save-interval={{ early_save or stop_step or 500 }}
    - log-interval=1
    - eval-iters=0
    - eval-interval=1000
    - "{{ 'wandb-project=' ~ wandb_project if wandb }}"
    - "{{ 'wandb-exp-name=' ~ job_name if wandb }}"
  resume: ["load={{ output_dir }}/checkpoints"]
  shape_keys:
    tp: tensor-model-parallel-size
    pp: pipeline-model-parallel-size
    cp: context-parallel-size
    ep: expert-model-parallel-size
  reserved: [save, load, exit-interval]
  files:
    launch.py: |
      """One rank. Megatron would build its dataset helpers inside the release, so they are built in the cache."""

      import fcntl
      import hashlib
      import os
      import runpy
      import shutil
      import subprocess
      import sys
      import sysconfig
      from pathlib import Path

      if __name__ == "__main__":
          import megatron.core.datasets.utils
          import megatron.legacy.fused_kernels
          import pybind11

          cache, *sys.argv = sys.argv[1:]
          datasets = megatron.core.datasets
          sources = [Path(datasets.__path__[0], name) for name in ("Makefile", "helpers.cpp")]
          suffix = sysconfig.get_config_var("EXT_SUFFIX")
          contents = [*(source.read_bytes() for source in sources), pybind11.__version__.encode()]
          folder = Path(cache, hashlib.sha256(b"".join(contents)).hexdigest()[:16] + suffix.removesuffix(".so"))
          folder.mkdir(parents=True, exist_ok=True)
          datasets.__path__.insert(0, str(folder))

          def build():
              """Megatron calls this on rank 0 while the others wait. Other jobs may be at it too."""
              with open(folder / "lock", "w") as lock:
                  fcntl.flock(lock, fcntl.LOCK_EX)
                  if not (folder / f"helpers_cpp{suffix}").exists():
                      for source in sources:
                          shutil.copyfile(source, folder / source.name)
                      headers = f"CPPFLAGS=-I{pybind11.get_include()!r} -I{sysconfig.get_path('include')!r}"
                      subprocess.run(["make", "-B", "-C", folder, "OUT=built", headers], check=True)
                      os.replace(folder / "built", folder / f"helpers_cpp{suffix}")

          datasets.utils.compile_helpers = build
          # It builds no kernel any more, but still calls nvcc and makes a folder in the release.
          megatron.legacy.fused_kernels.load = lambda args: None
          runpy.run_path(sys.argv[0], run_name="__main__")

prepare_once:
  overrides:
    - >-
      {{ 'no-save-optim' if experiment in ('pp', 'ep') and options.first_weights != 'drawn'
      and 'pretrained-checkpoint' not in given }}

checkpoints:
  glob: checkpoints/iter_*
  pointer: latest_checkpointed_iteration.txt

training: {resumes: true, exact_resume: true}

twins:
  accumulation:
    overrides: ["{{ 'micro-batch-size=%d' % (values.micro_batch | int // 2) if values.micro_batch | int is even }}"]
    experiments: [dp]
  recomputation:
    overrides: [recompute-granularity=full, recompute-method=uniform, recompute-num-layers=1]
    experiments: [dp, ep]
  seed: {overrides: [seed=4321], expect: different, experiments: [dp]}

logs: {format: megatron}

requires:
  compute_capability: "8.0"
  tools: [make, g++]
  python_headers: true
  environment_gb: 8
  checkpoint_gb: 1

as_shipped:
  departures:
    - Each rank is started by the recipe's launch.py, which builds the dataset helpers in the cache and skips the call to nvcc.
    - "{% if 'data-path' not in given %}It trains on Megatron's mock data.{% endif %}"
  launch_scripts: [examples/gpt3/*.sh]

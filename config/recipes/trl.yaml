name: trl
description: Supervised fine-tuning and GRPO with TRL's own scripts (huggingface/trl).
cpu: true
framework:
  modules: [trl]
  keep: [logging_steps, logging_nan_inf_filter]

options:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  # A folder that `datasets.load_dataset` reads. Without one, both experiments learn to add two numbers.
  dataset: ""
  # One of TRL's reward functions, or the dotted path of your own.
  reward: sums.reward

environment:
  requirements: [pyproject.toml]
  packages: [torch]
  older_cuda: cu126

variables:
  PYTHONPATH: "{{ workdir }}:{{ files_dir }}"
  # Accelerate counts a node's ranks by it.
  LOCAL_WORLD_SIZE: "{{ gpus_per_node }}"
  HF_DATASETS_CACHE: <tmp>/datasets

assets:
  model:
    repo: "{{ options.model }}"
    ignore: [onnx/*, runs/*, original/*, "*.gguf"]

fingerprint: ["{{ options.dataset }}"]

experiments:
  sft:
    title: supervised fine-tuning
    floor: 30
    values: &values
      batch: "{{ given.get('per_device_train_batch_size', 8) }}"
      accumulation: "{{ given.get('gradient_accumulation_steps', 1) }}"
    samples_per_step: &samples "{{ values.batch | int * values.accumulation | int * gpus }}"
  grpo:
    title: GRPO
    floor: 20
    values: *values
    overrides: ["reward_funcs={{ options.reward }}", num_generations=4, max_completion_length=16]
    samples_per_step: *samples

launch:
  kind: per_gpu
  launcher: [bash, "{{ rank_wrapper }}"]
  command: ["{{ python }}", -m, "trl.scripts.{{ experiment }}"]
  style: flags
  overrides:
    - model_name_or_path={{ assets.model }}
    - dataset_name={{ options.dataset or files_dir ~ '/sums' }}
    - output_dir={{ output_dir }}
    - "{{ 'use_cpu' if device == 'cpu' }}"
    - "{{ 'bf16=false' if device == 'cpu' }}"
    - per_device_train_batch_size={{ values.batch }}
    - max_steps={{ stop_step or 1000 }}
    - save_steps={{ early_save or stop_step or 500 }}
    - logging_steps=1
    # The Trainer would print 0 in place of a NaN, and GRPO's loss may really be 0.
    - logging_nan_inf_filter=false
    - report_to={{ 'wandb' if wandb else 'none' }}
  resume: ["resume_from_checkpoint={{ resume_path }}"]
  reserved: [output_dir, resume_from_checkpoint, logging_steps, logging_nan_inf_filter]
  silent_steps: 1
  files:
    sums/train.jsonl: |
      {% for number in range(4096) -%}
      {% set a, b = number * 37 % 1009, number * 11 % 97 -%}
      {"prompt": "{{ a }} + {{ b }} =", "completion": " {{ a + b }}", "total": {{ a + b }}}
      {% endfor -%}
    sums.py: |
      def reward(completions, total, **_):
          """Give 1 for the right sum, and up to half of that for answering in digits."""
          return [
              1.0 if text.split()[:1] == [str(right)] else sum(map(str.isdigit, text)) / (2 * len(text) or 1)
              for text, right in zip(completions, total)
          ]

checkpoints:
  glob: checkpoint-*
  require: [trainer_state.json, "**/*.safetensors"]

training:
  resumes: true
  dtypes:
    compute: >-
      {{ 'float16' if given.get('fp16', 'false') | lower != 'false'
      else 'bfloat16' if given.get('bf16', device == 'gpu') | lower != 'false' }}

metrics:
  reward: {pattern: "'reward': '?(?P<value>[^,'}]+)", better: higher, experiments: [grpo]}

twins:
  accumulation:
    experiments: [sft]
    overrides:
      - "{% if values.batch | int is even %}per_device_train_batch_size={{ values.batch | int // 2 }}{% endif %}"
      - "{% if values.batch | int is even %}gradient_accumulation_steps={{ values.accumulation | int * 2 }}{% endif %}"
  # TRL recomputes by default. Without that, longer samples might not fit.
  recomputation: ["{{ 'gradient_checkpointing=false' if not options.dataset }}"]
  seed: {overrides: [seed=4321], expect: different}

logs:
  format: transformers
  bar: {total: max_steps}
  zero_loss_fails: false
log_variables:
  max_steps: "{{ given.get('max_steps') or stop_step or 1000 }}"

requires:
  environment_gb: 8
  checkpoint_gb: 2.5

as_shipped:
  departures:
    - Each rank is started directly, where the `trl` command would go through `accelerate launch`.
    - "{% if not options.dataset %}It trains on generated sums.{% endif %}"

name: transformers
description: A script around Transformers' Trainer.
embedded: trainer
cpu: true

environment:
  requirements: [requirements.txt]

experiments:
  count:
    floor: 30
    samples_per_step: "{{ given.get('per_device_train_batch_size', 8) | int * gpus }}"
    expect: {accuracy: {min: 0.5}}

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
  command: [train.py]
  style: flags
  overrides:
    - output_dir={{ output_dir }}
    - use_cpu={{ device == 'cpu' }}
    - per_device_train_batch_size=8
    - learning_rate=3e-3
    - logging_steps=1
    - max_steps={{ stop_step or 1000 }}
    - save_steps={{ stop_step or 100 }}
  resume: ["resume_from_checkpoint={{ resume_path }}"]
  reserved: [output_dir, logging_steps]

checkpoints:
  glob: checkpoint-*
  require: [model.safetensors, trainer_state.json]

twins:
  accumulation:
    - per_device_train_batch_size=1
    - gradient_accumulation_steps={{ given.get('per_device_train_batch_size', 8) | int * given.get('gradient_accumulation_steps', 1) | int }}
  recomputation: [gradient_checkpointing=true]
  seed: {overrides: [seed=4321], expect: different}

logs:
  # {'loss': '4.1', 'grad_norm': '1.3', ...} has no step number, so the progress bar counts.
  steps: "\\{'loss': (?P<loss>[^,}]+), 'grad_norm': (?P<grad_norm>[^,}]+)"
  bar: {total: max_steps}
  # The Trainer prints 0 in place of a loss that is not finite.
  zero_loss_fails: true
log_variables:
  max_steps: "{{ given.get('max_steps') or stop_step or 1000 }}"

metrics:
  accuracy: {pattern: 'accuracy: (?P<value>\S+)', better: higher}

evaluate:
  command: ["{{ python }}", "{{ files_dir }}/accuracy.py", "{{ checkpoint }}"]
  files: [accuracy.py]

# @package _global_
num_devices: 8
batch_size: 6
sampling: {samples_per_prompt: 2}
stack: {num_updates_per_batch: 2}
logging: {report_to_wandb: false}
model: ${oc.env:PRETRAINED_MODEL}

# A Seatrial baseline. To accept a change, write it again with `seatrial golden` and commit it.
format: 1
recipe: transformers
tier: fastrun
commit: null
uncommitted_changes: false
runs:
  count-1gpu:
    experiment: count
    hardware: CPU
    shape: {gpus: 1, nodes: 1, gpus_per_node: 1, fsdp: 1, cp: 1, dp: 1}
    floor: 30
    step_seconds: 0.011
    metrics:
      accuracy: {value: 0.802734, step: 30, better: higher}
      lr: {value: 0.0001, step: 0}
      norm:
        value: 0.911961
        step: 30
        earlier: {1: 1.18075, 2: 1.77176, 3: 1.51611, 4: 1.50435, 5: 1.27502, 6: 1.27833, 7: 1.58841, 8: 1.12781, 9: 1.0436,
          10: 1.2417, 20: 1.0056}
    probed_tensors: e6fd2412439e74f4
    curves:
      1: {loss: 3.9022, probed_grad_norm: 1.18075, probed_lr: 0.003}
      2: {loss: 3.83813, probed_grad_norm: 1.77176, probed_lr: 0.0029}
      3: {loss: 3.71389, probed_grad_norm: 1.51611, probed_lr: 0.0028}
      4: {loss: 3.62938, probed_lr: 0.0027}
      5: {loss: 3.60781, probed_lr: 0.0026}
      6: {loss: 3.5197, probed_lr: 0.0025}
      7: {loss: 3.52557, probed_lr: 0.0024}
      8: {loss: 3.46609, probed_lr: 0.0023}
      9: {loss: 3.38383, probed_lr: 0.0022}
      10: {loss: 3.34048, probed_lr: 0.0021}
      20: {loss: 3.00531, probed_lr: 0.0011}
      30: {loss: 2.8849, probed_lr: 0.0001}

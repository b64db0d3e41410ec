app: vjepa
folder: /nowhere
data: {datasets: [a.csv, b.csv], datasets_weights: [0.5, 0.5], dataset_fpcs: [16, 16], batch_size: 24}
meta: {load_checkpoint: true, save_every_freq: 50, full_disk: false}
optimization: {ipe: 300, epochs: 800}

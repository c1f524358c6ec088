_target_: tsgen.models.baselines.imputation.gain.GAIN
name: gain
keep_structure: false
batch_size: 32
iterations: null  # null: derived from the number of rows
max_iterations: 2000
early_stopping: true
lr: 2e-3
hidden: 128
alpha: 100.0
hint_rate: 0.9
hide: 0.15

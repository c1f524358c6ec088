_target_: tsgen.models.baselines.imputation.csdi.CSDI
name: csdi
batch_size: 16
iterations: null  # null: derived from the number of rows
max_iterations: 30000
early_stopping: false  # each check would run the whole sampler
lr: 1e-3
width: 64
layers: 4
heads: 8
noise_levels: 50
sampling_steps: null  # null: every noise level
draws: 20  # the paper takes the median of 100
keep_structure: false

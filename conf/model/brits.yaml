_target_: tsgen.models.baselines.imputation.brits.BRITS
name: brits
keep_structure: false
batch_size: 32
iterations: null  # null: derived from the number of rows
max_iterations: 2000
early_stopping: true
lr: 5e-3
hidden: 128
consistency: 0.1
classify: false

_target_: tsgen.models.baselines.imputation.grud.GRUDImputer
name: grud
keep_structure: false
batch_size: 64
iterations: null  # null: derived from the number of rows
max_iterations: 1500
early_stopping: true
lr: 5e-3
hidden: 96
hide: 0.15
classify: false

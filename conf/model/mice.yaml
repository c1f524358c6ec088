_target_: tsgen.models.baselines.imputation.matrix_completion.MICE
name: mice
keep_structure: false
unit: step
max_samples: 20000
rounds: 5
ridge: 100.0

_target_: tsgen.models.baselines.imputation.matrix_completion.MatrixFactorisation
name: mf
keep_structure: false
unit: auto  # step or window; auto selects windows when there are many separate series
max_samples: 20000
rank: 40
shrinkage: 0.3
rounds: 15

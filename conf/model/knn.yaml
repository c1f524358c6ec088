_target_: tsgen.models.baselines.imputation.matrix_completion.KNN
name: knn
keep_structure: false
unit: auto  # step or window; auto selects windows when there are many separate series
max_samples: 5000
neighbours: 10

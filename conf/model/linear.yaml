_target_: tsgen.models.baselines.imputation.simple.LinearImputer
name: linear
keep_structure: false

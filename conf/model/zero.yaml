_target_: tsgen.models.baselines.imputation.simple.ZeroImputer
name: zero
keep_structure: false

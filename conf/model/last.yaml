_target_: tsgen.models.baselines.imputation.simple.ForwardFillImputer
name: last
keep_structure: false

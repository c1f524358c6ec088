_target_: tsgen.models.baselines.imputation.simple.MeanImputer
name: mean
keep_structure: false

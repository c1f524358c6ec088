_target_: tsgen.datasets.kdd.KDD
name: kdd
task: impute
steps: 48
usual_drop_mode: cells

_target_: tsgen.models.baselines.generation.pforcing.ProfessorForcing
name: pforcing
batch_size: 64
iterations: null  # null: derived from the number of windows
max_iterations: 2000
lr: 5e-3
width: null  # 4 times the number of channels
layers: 3
cell: auto  # gru, gru_dt or gru_d; auto selects gru_dt for data with gaps
keep_structure: false

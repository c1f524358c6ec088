_target_: tsgen.models.baselines.generation.rcgan.RCGAN
name: rcgan
batch_size: 64
iterations: null  # null: derived from the number of windows
max_iterations: 4000
lr: 1e-3
width: null  # 4 times the number of channels
layers: 3
cell: auto  # gru, gru_dt or gru_d; auto selects gru_dt for data with gaps
noise: null  # null: the number of channels
average: 0.05
keep_structure: false

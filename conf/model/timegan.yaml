_target_: tsgen.models.baselines.generation.timegan.TimeGAN
name: timegan
batch_size: 64
iterations: null  # null: derived from the number of windows
max_iterations: 3000
lr: 6e-3
width: null  # 4 times the number of channels
layers: 3
cell: auto  # gru, gru_dt or gru_d; auto selects gru_dt for data with gaps
k_ae: null  # half of iterations
k_supervised: null  # half of iterations
encoder: gru
average: 0.05
keep_structure: false

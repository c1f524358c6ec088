_target_: tsgen.models.baselines.generation.wavegan.WaveGAN
name: wavegan
batch_size: 64
iterations: null  # null: derived from the number of windows
max_iterations: 2000
lr: 1e-3
width: 64
layers: 2
critic_updates: 5
average: 0.05
keep_structure: false

_target_: tsgen.models.baselines.generation.wavenet.WaveNet
name: wavenet
batch_size: 64
iterations: null  # null: derived from the number of windows
max_iterations: 8000
lr: 3e-3
width: 48
layers: 5
keep_structure: false

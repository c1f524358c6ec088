_target_: tsgen.models.baselines.generation.diffusion_ts.DiffusionTS
name: diffusion_ts
batch_size: 128
iterations: null  # null: derived from the number of windows
max_iterations: 10000
lr: 8e-4
width: 64
encoder_layers: 2
layers: 2  # of the decoder
heads: 4
noise_levels: 500
sampling_steps: 50  # null: every noise level, as in the paper
average: 0.05
keep_structure: false

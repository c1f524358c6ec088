_target_: tsgen.models.baselines.generation.timevae.TimeVAE
name: timevae
batch_size: 16
iterations: null  # null: derived from the number of windows
max_iterations: 10000
lr: 1e-3
width: 50  # of the first convolution; each later one doubles it
layers: 3
latent_size: 8
trend_degree: 0
reconstruction_weight: 3.0
clip_gradients: false
keep_structure: false

defaults:
  - _self_
  - /method/e2gan: ${method}

_target_: tsgen.models.e2gan.model.E2GAN
name: e2gan${method.suffix}
keep_structure: false
batch_size: 32
iterations: null  # null: derived from the number of rows
max_iterations: 1200
early_stopping: true
lr: 5e-3
k_pretrain: null  # a third of iterations
k: 7  # generator updates for each update of the critic
hidden: 64
code: 64
dropout: 0.1
clip: 0.99
reconstruction_weight: 500.0
noise: 0.01
discriminator: true
masked_critic: true
hide: 0.15
skip: true
teacher_forcing: true  # in pre-training; no effect with skip
batch_norm: false
clip_gradients: true
lr_warm_up: true
lr_decay: true

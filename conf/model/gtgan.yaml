defaults:
  - _self_
  - /method/gtgan: ${method}

_target_: tsgen.models.gtgan.model.GTGAN
name: gtgan${method.suffix}
batch_size: 128

k_ae: 100
k_joint: null  # null: derived from the number of windows
p_mle: 1  # null: no likelihood step
adversarial: true
atol: 1e-3
rtol: 1e-3
hidden: null  # the number of distinct channels, at most 64

encoder: ncde
encoder_width: 16  # null: 4 times the number of channels
encoder_depth: 1
encoder_solver: euler
decoder_width: 32  # null: equal to hidden
decoder_output: linear
linear_start: true
cde_constant: true
joint_autoencoder: false
ode_substeps: 1

process: stationary
jitter: 0.01
flow_widths: [128, 128]
flow_activation: silu
likelihood_points: 2  # number of steps per window in a likelihood update; null: all
reg_reconstruction: 0.0
reg_kinetic: 0.05
reg_jacobian: 0.0
reg_directional: 0.0

discriminator_width: 48  # null: the number of channels
discriminator_layers: 1
judge_every_step: true
instance_noise: 0.25
moment_weight: 0.0
decoder_helps: generator
adversarial_steps: 3  # number of steps per window in an adversarial update; null: all

lr_autoencoder: 1e-4
lr_likelihood: 1.2e-2
lr_process: 2e-2
lr_generator: 1.5e-3
lr_decoder: 1e-5
lr_discriminator: 1e-3

gaussianise: 0.5
calibrate: true
keep_structure: true
average: 0.02
clip_gradients: true
lr_warm_up: true
lr_decay: true

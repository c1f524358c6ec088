# @package _global_
# GT-GAN as its paper describes it, with the settings of Table 18 for each data set and drop rate.
# The paper gives no latent size, solver, k_joint or learning rates: the first three follow its authors' code.
model:
  atol: ${table18_row.0}
  rtol: ${table18_row.1}
  p_mle: ${table18_row.2}
  k_ae: ${table18_row.3}
  discriminator_layers: ${table18_row.4}
  decoder_output: ${table18_row.5}
  reg_reconstruction: ${table18_row.6}
  reg_kinetic: ${table18_row.7}
  reg_jacobian: ${table18_row.8}
  reg_directional: ${table18_row.9}
  k_joint: 8500
  hidden: 24
  encoder_width: null
  encoder_depth: 3
  encoder_solver: rk4
  decoder_width: null
  linear_start: false
  cde_constant: false
  joint_autoencoder: true
  ode_substeps: 2
  process: wiener
  moment_weight: 0.0
  decoder_helps: discriminator
  jitter: 0.0
  flow_widths: [24, 24, 24]
  flow_activation: softplus
  likelihood_points: null
  discriminator_width: null
  judge_every_step: false
  instance_noise: 0.0
  adversarial_steps: null
  lr_autoencoder: 1e-3
  lr_likelihood: 1e-3
  lr_generator: 1e-3
  lr_decoder: 1e-3
  lr_discriminator: 1e-3
  gaussianise: 0.0
  calibrate: false
  keep_structure: false
  average: 0.0
  clip_gradients: false
  lr_warm_up: false
  lr_decay: false

table18_row: ${table18.${data.name}.${percent:${drop}}}
# The columns are in the order of the first ten keys above.
table18:
  sines:
    p0: [1e-2, 1e-3, 1, 5000, 1, softplus, 0.01, 0.05, 0.1, 0.1]
    p30: [1e-2, 1e-3, 2, 5000, 1, softplus, 0.01, 0.05, 0.01, 0.01]
    p50: [1e-2, 1e-3, 2, 5000, 2, softplus, 0.01, 0.05, 0.01, 0.01]
    p70: [1e-2, 1e-3, 2, 5000, 1, softplus, 0.01, 0.05, 0.01, 0.01]
  stocks:
    p0: [1e-2, 1e-3, 2, 10000, 1, softplus, 0.01, 0.01, 0.05, 0.01]
    p30: [1e-2, 1e-3, 2, 10000, 1, softplus, 0.01, 0, 0, 0.05]
    p50: [1e-3, 1e-3, 2, 10000, 1, softplus, 0, 0.05, 0.01, 0.05]
    p70: [1e-2, 1e-3, 1, 10000, 1, softplus, 0, 0.05, 0.01, 0.05]
  energy:
    p0: [1e-3, 1e-2, 2, 5000, 2, sigmoid, 0.01, 0.5, 0.1, 0.01]
    p30: [1e-3, 1e-2, 2, 5000, 2, sigmoid, 0.01, 0.5, 0.1, 0.01]
    p50: [1e-3, 1e-2, 2, 5000, 2, sigmoid, 0.01, 0.5, 0.1, 0.01]
    p70: [1e-3, 1e-2, 2, 2500, 2, sigmoid, 0.01, 0.5, 0.1, 0.01]
  mujoco:
    p0: [1e-3, 1e-2, 2, 5000, 2, sigmoid, 0.01, 0.05, 0.01, 0.01]
    p30: [1e-3, 1e-2, 2, 2500, 2, sigmoid, 0.01, 0.5, 0.1, 0.01]
    p50: [1e-3, 1e-2, 2, 1500, 2, sigmoid, 0.1, 0.1, 0.01, 0.01]
    p70: [1e-3, 1e-2, 2, 2500, 2, sigmoid, 0.01, 0.5, 0.1, 0.01]

# @package _global_
# The default GT-GAN with all four of the paper's regularisers, at its weights for Sines, 50% dropped.
defaults:
  - override /model: gtgan

model:
  reg_reconstruction: 0.01
  reg_kinetic: 0.05
  reg_jacobian: 0.01
  reg_directional: 0.01

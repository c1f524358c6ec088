# GT-GAN whose auto-encoder is trained from scratch in the joint phase (Table 5).
defaults:
  - gtgan
  - _self_

name: gtgan_no_pretraining${method.suffix}
k_ae: 0
joint_autoencoder: true
linear_start: false
lr_autoencoder: 5e-3

# The auto-encoder alone, as a VAE (Table 6).
defaults:
  - gtgan
  - _self_

name: gtgan_autoencoder_only${method.suffix}
_target_: tsgen.models.gtgan.ablations.VariationalGTGAN
k_ae: 3000
k_joint: 0
p_mle: null
adversarial: false
linear_start: false
lr_autoencoder: 5e-3

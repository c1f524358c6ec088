# The generator and the discriminator alone (Table 6).
defaults:
  - gtgan
  - _self_

name: gtgan_no_autoencoder${method.suffix}
_target_: tsgen.models.gtgan.ablations.GTGANWithoutAutoencoder
k_ae: 0
p_mle: null
joint_autoencoder: false

# The generator alone, trained by likelihood (Table 6).
defaults:
  - gtgan
  - _self_

name: gtgan_flow_only${method.suffix}
_target_: tsgen.models.gtgan.ablations.GTGANWithoutAutoencoder
k_ae: 0
adversarial: false
joint_autoencoder: false

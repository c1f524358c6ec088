# TimeGAN's supervised loss in place of the likelihood (Table 20).
defaults:
  - gtgan
  - _self_

name: gtgan_supervised${method.suffix}
_target_: tsgen.models.gtgan.ablations.SupervisedGTGAN

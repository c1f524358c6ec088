# TimeGAN with GT-GAN's encoder (Tables 21 and 22).
defaults:
  - timegan
  - _self_

name: timegan_ncde
encoder: ncde

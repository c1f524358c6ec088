# @package _global_
# E²GAN as its paper describes it. Data sets that the paper does not use get PhysioNet's settings.
model:
  batch_size: ${e2gan_row.0}
  k_pretrain: ${e2gan_row.1}
  iterations: ${e2gan_row.2}
  reconstruction_weight: ${e2gan_row.3}
  clip: ${e2gan_row.4}
  lr: 5e-3
  dropout: 0.5
  early_stopping: false
  masked_critic: false
  hide: 0.0
  skip: false
  clip_gradients: false
  lr_warm_up: false
  lr_decay: false

e2gan_row: ${oc.select:e2gan_settings.${data.name},${e2gan_settings.physionet}}
# In the order of the first five keys above. Each batch of the second phase gets k = 7 generator updates.
# The paper gives no clip: each value is from its authors' script for that data set.
e2gan_settings:
  physionet: [128, 125, 1750, 50, 0.99]  # 5 and 10 epochs of 3,200 stays; the paper gives no batch size
  kdd: [16, 90, 945, 2, 0.01]  # 10 and 15 epochs of 146 separate windows

# @package _global_
# The paper's Table 1: E²GAN and its baselines on KDD at every drop rate, with three seeds.
defaults:
  - e2gan_paper_kdd
  - override /eval: quick
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mean,last,knn,mf,mice,e2gan,gain,grud,brits,gan2stage
      drop: 0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8
      seed: 0,1,2

# @package _global_
# The paper's Figure 4: time and error against the number of channels, as a sweep.
defaults:
  - e2gan_paper_kdd
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.channels: 11,33,55,77,99,121

# @package _global_
# Every current imputer on PhysioNet, at equal training time. `tsgen results` adds the published figures.
defaults:
  - override /data: physionet

budget: 10min
eval:
  published: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: gapfill,flowmatch,e2gan,saits,csdi,brits,linear
      seed: 0,1,2

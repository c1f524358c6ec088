# @package _global_
# Every current generator on the four benchmarks, at equal training time. `tsgen results` adds the published figures.
budget: 10min
eval:
  published: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: flowmatch,gtgan,diffusion_ts,timevae,timegan
      data: sines,stocks,energy,mujoco
      drop: 0,0.5
      seed: 0,1,2

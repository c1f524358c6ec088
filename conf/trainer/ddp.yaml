# One run on several GPUs of this machine, or in several processes on its CPU. Each rank has its own batch.
defaults:
  - default
  - _self_

strategy: ddp
devices: 2

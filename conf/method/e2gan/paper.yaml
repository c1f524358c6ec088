# @package _global_
# The paper's method, with the changes that keep its training stable. docs/e2gan.md gives the reasons.
defaults:
  - text
  - _self_

select_checkpoint: true

model:
  teacher_forcing: false
  clip_gradients: true

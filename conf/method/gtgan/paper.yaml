# @package _global_
# The paper's method, following its authors' code where the text alone does not learn.
defaults:
  - text
  - _self_

select_checkpoint: true  # the authors' code also saves and scores checkpoints throughout training

model:
  process: constant
  moment_weight: 100.0
  decoder_helps: neither
  discriminator_width: 24
  judge_every_step: true

# @package _global_
# GT-GAN as in its paper, with its authors' code. method=text follows the text alone.
defaults:
  - override /method: paper
  - override /model: gtgan

# @package _global_
# The settings of model/gtgan.yaml, unchanged.

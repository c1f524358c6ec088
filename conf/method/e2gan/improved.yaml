# @package _global_
# The settings of model/e2gan.yaml, unchanged.

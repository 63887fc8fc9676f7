# @package _global_
# The settings of train.yaml and of the model, as they are.
adapt: false
validate_first: false

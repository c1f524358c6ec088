_target_: tsgen.experiments.wandb_logger.WeightsAndBiases
project: tsgen
entity: null  # the login's default
group: null  # in a sweep, the sweep directory's name
offline: false
upload_model: false
upload_table_figures: false  # false: a run on your own table uploads only the loss plot

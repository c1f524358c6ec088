defaults:
  - gapfill  # the config keys of the gapfill expert
  - _self_

_target_: tsgen.models.stacked.module.StackedModule
name: stacked
effort: null  # scales the masking rounds and training steps; null: 1, or up to 5 if the budget allows
both_directions: true  # also fit a low-effort model for the opposite value of past_only
gapfill: null  # whether to train gapfill as an expert; null: with enough data and budget, or if iterations is set
calibrate_draws: true  # match the steps and totals of drawn paths to held-out outages
cohort: true  # on a cohort, also fit mixed models of the table being imputed
past_only: ${oc.select:data.past_only,false}
budget: ${budget}

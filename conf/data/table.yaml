_target_: tsgen.datasets.table.TableData
name: table
path: null  # a file, or a list of files
steps: null  # null: derived from the lengths of the series
usual_drop_mode: cells
past_only: false
show_real: false  # whether the report plots real series
options:  # as for the tsgen command
  time: []
  id: []
  variable: null
  value: null
  wide: null
  ignore: []
  categorical: []
  kinds: {}  # add one with +data.options.kinds.COLUMN=KIND
  rules: true  # or false, or a list of declared rules
  na: []
  keep: []
  day_first: null
  decimal: null
  schema: null  # a schema file, to use in place of detection

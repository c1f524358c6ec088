_target_: tsgen.models.rowwise.module.RowwiseModule
name: rowwise
rounds: 200  # maximum boosting rounds per conditional model; 0 fits only the linear part
max_cells: 600000  # a larger table is randomly subsampled for training
keep_structure: true

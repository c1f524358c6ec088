"""Reading and writing of tables as files, DataFrames and arrays."""

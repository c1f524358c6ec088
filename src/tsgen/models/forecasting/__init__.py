"""The default model of `tsgen forecast`."""

"""The fit, impute, sample, evaluate and inspect pipelines, which connect tables, codecs and models."""

_target_: tsgen.datasets.sines.Sines
name: sines
series: 10000
channels: 5
# Every published figure uses these ranges, not the ones that the papers print.
frequency: [0.0, 0.1]
phase: [0.0, 0.1]

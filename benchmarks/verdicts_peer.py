"""SDMetrics' quality and diagnostic reports, for verdicts.py. It runs in a Python that has SDMetrics."""

import json
import pickle
import sys
import time
import warnings

import pandas as pd
from sdmetrics.reports.single_table import DiagnosticReport, QualityReport


def compute_scores(real, synthetic, time_column, id_column):
    real, synthetic = (pd.DataFrame(columns).drop(columns=id_column) for columns in (real, synthetic))
    kinds = {name: {"sdtype": "categorical" if real[name].nunique() <= 2 else "numerical"} for name in real}
    if isinstance(real[time_column][0], str):
        kinds[time_column] = {"sdtype": "datetime"}
        for frame in (real, synthetic):
            frame[time_column] = pd.to_datetime(frame[time_column]).dt.tz_localize(None)
    start, scores = time.process_time(), {}
    for name, report in {"quality": QualityReport(), "diagnostic": DiagnosticReport()}.items():
        report.generate(real, synthetic, {"columns": kinds}, verbose=False)
        scores |= {name: report.get_score(), **dict(report.get_properties().to_numpy())}
    return scores | {"seconds": time.process_time() - start}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps([compute_scores(*job) for job in pickle.load(sys.stdin.buffer)]))

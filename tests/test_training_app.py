import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from support import SMALL_DATA, make_short_run_overrides, run_training_app

WITH_BRIEF_JUDGES = """
from functools import partialmethod
from tsgen.evaluation.metrics.timegan_scores import DiscriminativeScore, PredictiveScore
from tsgen.train import main
for score in (DiscriminativeScore, PredictiveScore):
    score.__init__ = partialmethod(score.__init__, steps=50)
main()
"""


def test_a_generator_run_writes_its_directory_without_noise(tmp_path):
    settings = [
        *SMALL_DATA,
        *make_short_run_overrides("gtgan"),
        "data.steps=4",
        "eval=quick",
        "hydra.run.dir=out",
    ]
    command = [sys.executable, "-c", WITH_BRIEF_JUDGES, *settings]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert re.fullmatch(r"Trained gtgan in \d+ s\. Scoring\.\.\.\n", done.stderr)
    assert done.stdout.endswith("out/report.html\n")
    samples = np.load(tmp_path / "out/samples.npy")
    assert samples.shape == (60, 4, 3)
    assert 0.5 <= samples.min() < samples.max() <= 1
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert {"discriminative", "predictive_real", "boosted_copy", "train_seconds"} <= set(metrics)
    assert metrics["nearest_ratio_copy"] == 0
    page = (tmp_path / "out/report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 4


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model.atoll=1", "There is no key 'model.atoll'. Did you mean 'model.atol'?"),
        ("model.P_MLE=2", "Did you mean 'model.p_mle'?"),
        ("data._target_=tsgen.data.sets.sines.Sines", "Cannot import _target_ tsgen.data.sets.sines.Sines"),
        ("dorp=0.5", "Did you mean 'drop'?"),
        ("drop=1.5", "drop=1.5: Input should be less than 1"),
        ("model=gpt", "There is no model 'gpt'. Choose from: "),
        ("budget=soon", "such as 90s"),
        ("energy", "key=value"),
        ("model.p_mle=0", "p_mle=0: Input should be greater than 0"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, argument, message):
    done = run_training_app(tmp_path, argument)
    assert done.returncode == 1
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_help_imports_nothing_heavy(tmp_path):
    done = run_training_app(tmp_path, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "gtgan" in done.stdout
    assert not re.search(r"\| +(torch|lightning|pandas)$", done.stderr, re.MULTILINE)

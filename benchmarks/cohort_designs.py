"""Simulated tables with a known effect, and the regression that estimates it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.signal import lfilter
from scipy.special import expit, ndtr

VISIT_COUNT = 5
VISITS = np.arange(VISIT_COUNT)
ARMS = np.array(["placebo", "drug", "half dose"])


@dataclass(frozen=True)
class Design:
    simulate: Callable  # rng -> the complete table, and the table with gaps
    analyze: Callable  # table -> a statsmodels result whose term 1 is the effect
    effect: float


def build_table(arm, times, **columns):
    """Each of `columns` is (patients, visits), or (patients, 1) if static."""
    shape = len(arm), VISIT_COUNT
    columns = {"patient": np.arange(len(arm))[:, None], "day": times, "arm": ARMS[arm, None], **columns}
    return pd.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()})


def sample_gaps(outcome, rng, is_monotone):
    """Missing at random: a visit is missed more often after a high value. The first visit is never missed."""
    scores = (outcome - outcome[:, 0].mean()) / outcome[:, 0].std()
    gaps, last_seen = np.zeros(outcome.shape, bool), scores[:, 0]
    for visit in VISITS[1:]:
        gaps[:, visit] = rng.random(len(outcome)) < expit(0.8 * last_seen - (2.0 if is_monotone else 0.8))
        gaps[:, visit] |= gaps[:, visit - 1] & is_monotone
        last_seen = np.where(gaps[:, visit], last_seen, scores[:, visit])
    return gaps.ravel()


def simulate_scores(arm, times, rng, slope):
    """A random intercept and slope. `slope` is the drug's effect per 28 days."""
    slopes = rng.normal(-1, 1.2, (len(arm), 1)) + slope * np.array([0, 1, 0.5])[arm, None]
    return (rng.normal(50, 5, (len(arm), 1)) + slopes * times / 28 + rng.normal(0, 2.5, times.shape)).round(1)


def simulate_continuous(rng, size=200, arm_count=2, slope=-1.5, is_monotone=True, jitter=0):
    arm = np.arange(size) % arm_count
    times = 28 * VISITS + rng.integers(-jitter, jitter + 1, (size, VISIT_COUNT)) * (VISITS > 0)
    score = simulate_scores(arm, times, rng, slope)
    table = build_table(arm, times, score=score)
    return table, table.assign(score=table.score.mask(sample_gaps(score, rng, is_monotone)))


def simulate_binary(rng, size=300):
    arm = np.arange(size) % 2
    latent = 0.7 * rng.normal(size=(size, 1)) + np.sqrt(0.51) * rng.normal(size=(size, VISIT_COUNT))
    outcome = 1.0 * (latent + 0.2 - 0.2 * arm[:, None] * VISITS > 0)
    table = build_table(arm, 28 * VISITS, score=outcome)
    return table, table.assign(score=table.score.mask(sample_gaps(outcome, rng, True)))


def simulate_counts(rng, size=200):
    arm = np.arange(size) % 2
    outcome = 1.0 * rng.poisson(rng.gamma(2, 2, (size, 1)) * np.exp(-0.15 * arm[:, None] * VISITS))
    table = build_table(arm, 28 * VISITS, score=outcome)
    return table, table.assign(score=table.score.mask(sample_gaps(outcome, rng, True)))


def simulate_two_outcomes(rng, size=200):
    """Dropout depends on a second outcome, and a further 10% of each are missing."""
    arm, times = np.arange(size) % 2, np.tile(28 * VISITS, (size, 1))
    marker = simulate_scores(arm, times, rng, -1.0)
    table = build_table(
        arm, times, marker=marker, score=(marker + simulate_scores(arm, times, rng, -1.0)).round(1)
    )
    gaps = sample_gaps(marker, rng, True)
    masked = {name: table[name].mask(gaps | (rng.random(len(table)) < 0.1)) for name in ("marker", "score")}
    return table, table.assign(**masked)


def simulate_static_gaps(rng, column, size=200):
    """The static `column` is missing for about a third of the patients, more often at a high first score."""
    arm, bmi = rng.integers(0, 3, size), rng.normal(27, 4, (size, 1)).round(1)
    score = (2 * bmi + 8 * np.array([0, 1, 0.5])[arm, None] + rng.normal(0, 5, (size, 1))).round(1)
    score = (score + rng.normal(0, 3, (size, VISIT_COUNT))).round(1)
    table = build_table(arm, 28 * VISITS, bmi=bmi, score=score)
    gaps = rng.random(size) < expit((score[:, 0] - 58) / 10 - 0.8)
    return table, table.assign(**{column: table[column].mask(gaps.repeat(VISIT_COUNT))})


def simulate_sensor(rng, column):
    """One series, not a cohort. About 35% of `column` is missing, more often where the other is high."""
    marker = lfilter([0.8], [1, -0.6], rng.normal(size=550))[50:]
    score = 0.5 * marker + 0.85 * rng.normal(size=500)
    table = pd.DataFrame({"patient": 0, "day": np.arange(500), "marker": marker, "score": score})
    gaps = rng.random(500) < expit(1.2 * (marker if column == "score" else score) - 0.8)
    return table, table.assign(**{column: table[column].mask(gaps)})


def fit_marker(table):
    return sm.OLS(table["score"].to_numpy(), sm.add_constant(table["marker"].to_numpy())).fit()


def fit_last_visit(table, covariate="score", family=None, covariate_first=False):
    """Regress the last score on the arms and on the first value of `covariate`."""
    arm = table["arm"].to_numpy()[::VISIT_COUNT]
    terms = [arm == name for name in ARMS[1:] if (arm == name).any()]
    if covariate:
        terms.insert(0 if covariate_first else len(terms), table[covariate].to_numpy(float)[::VISIT_COUNT])
    outcome = table["score"].to_numpy(float)[VISIT_COUNT - 1 :: VISIT_COUNT]
    design = np.column_stack([np.ones(len(arm)), *terms])
    return sm.GLM(outcome, design, family).fit(cov_type="HC0") if family else sm.OLS(outcome, design).fit()


def fit_slopes(table):
    """Regress each patient's least-squares slope, per 28 days, on the arm."""
    times, scores = (table[name].to_numpy(float).reshape(-1, VISIT_COUNT) for name in ("day", "score"))
    times = times - times.mean(1, keepdims=True)
    slopes = 28 * (times * scores).sum(1) / (times**2).sum(1)
    return sm.OLS(slopes, sm.add_constant(1.0 * (table["arm"].to_numpy()[::VISIT_COUNT] == "drug"))).fit()


DESIGNS = {
    "dropout": Design(simulate_continuous, fit_last_visit, -6),
    "no_effect": Design(partial(simulate_continuous, slope=0), fit_last_visit, 0),
    "40_patients": Design(partial(simulate_continuous, size=40), fit_last_visit, -6),
    "2000_patients": Design(partial(simulate_continuous, size=2000), fit_last_visit, -6),
    "three_arms_intermittent": Design(
        partial(simulate_continuous, size=150, arm_count=3, is_monotone=False), fit_last_visit, -6
    ),
    "irregular_times": Design(partial(simulate_continuous, jitter=12), fit_slopes, -1.5),
    "two_outcomes": Design(simulate_two_outcomes, fit_last_visit, -8),
    "binary": Design(
        simulate_binary,
        partial(fit_last_visit, covariate=None, family=sm.families.Binomial()),
        np.log(ndtr(-0.6) / ndtr(0.6) * ndtr(-0.2) / ndtr(0.2)),
    ),
    "counts": Design(
        simulate_counts, partial(fit_last_visit, covariate=None, family=sm.families.Poisson()), -0.6
    ),
    "static_number": Design(
        partial(simulate_static_gaps, column="bmi"),
        partial(fit_last_visit, covariate="bmi", covariate_first=True),
        2,
    ),
    "static_category": Design(
        partial(simulate_static_gaps, column="arm"), partial(fit_last_visit, covariate="bmi"), 8
    ),
    "sensor_outcome": Design(partial(simulate_sensor, column="score"), fit_marker, 0.5),
    "sensor_predictor": Design(partial(simulate_sensor, column="marker"), fit_marker, 0.5),
}

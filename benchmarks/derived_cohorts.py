"""Cohorts with counts, heavy tails and columns that bound one another: two derived from real tables, and three simulated."""

import numpy as np
import pandas as pd
from scipy.special import expit


def derive_quarterly_orders(read_table):
    """Each CDNOW customer's quarters with a purchase: orders <= discs, and largest <= amount."""
    orders = read_table("cdnow").query("users_id <= 6000")
    quarters = (pd.to_datetime(orders.date).dt.to_period("Q") - pd.Period("1997Q1")).map(
        lambda offset: offset.n
    )
    totals = orders.groupby([orders.users_id.rename("id"), quarters.rename("t")]).agg(
        orders=("cds", "size"), discs=("cds", "sum"), amount=("amt", "sum"), largest=("amt", "max")
    )
    return totals.round(2).reset_index()


def derive_yearly_labs(read_table):
    """Each NAFLD patient's years with a test: the counts of tests and of days with one, and mean results."""
    labs = read_table("nafld_labs").assign(t=lambda table: table.days // 365)
    counts = labs.groupby(["id", "t"]).agg(tests=("days", "size"), visits=("days", "nunique"))
    means = labs[labs.test.isin(["hdl", "chol", "sbp"])].pivot_table("value", ["id", "t"], "test").round()
    patients = read_table("nafld_patients")[["id", "age", "male"]][:3000]
    return patients.merge(counts.join(means).reset_index())


def _simulate_years(rng, lengths, first_years):
    index = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(index)) - (lengths.cumsum() - lengths)[index]
    return index, positions, pd.DataFrame({"id": index, "t": first_years[index] + positions})


def simulate_batting(_, count=2000):
    """Yearly batting lines: home runs <= hits <= at bats, with many zeros among pitchers and substitutes."""
    rng = np.random.default_rng(0)
    skill, power, is_pitcher = rng.normal(size=count), rng.normal(size=count), rng.random(count) < 0.4
    lengths = rng.geometric(expit(-1.5 - 0.6 * skill)).clip(max=20)
    index, positions, table = _simulate_years(rng, lengths, rng.integers(1960, 2000, count))
    share = expit(skill[index] - 1.5 + 0.6 * positions - 0.04 * positions**2 + rng.normal(size=len(index)))
    games = 1 + rng.binomial(np.where(is_pitcher[index], 60, 161), share)
    at_bats = rng.poisson(
        games * np.where(is_pitcher[index], rng.gamma(0.4, 1.2, count)[index], 1.5 + 2.5 * share)
    )
    hits = rng.binomial(at_bats, 0.245 + 0.02 * skill[index] - 0.11 * is_pitcher[index])
    home_runs = rng.binomial(hits, expit(-2.6 + 0.8 * power[index]))
    walks = rng.poisson(at_bats * 0.09 * np.exp(0.2 * power[index]))
    runs = home_runs + rng.binomial(hits - home_runs + walks, 0.3)
    strikeouts = rng.binomial(at_bats - hits, 0.22 + 0.2 * is_pitcher[index])
    doubles = rng.binomial(hits - home_runs, 0.18)
    return table.assign(
        games=games,
        at_bats=at_bats,
        runs=runs,
        hits=hits,
        doubles=doubles,
        home_runs=home_runs,
        walks=walks,
        strikeouts=strikeouts,
    )


def simulate_health(_, count=3000):
    """Yearly doctor visits and hospital days, overdispersed, and an income that is reported in round numbers."""
    rng = np.random.default_rng(0)
    index, positions, table = _simulate_years(rng, rng.integers(1, 6, count), np.full(count, 1984))
    age, frailty = rng.integers(25, 60, count)[index] + positions, rng.normal(size=count)[index]
    illness = frailty + 0.02 * (age - 45) + 0.7 * rng.normal(size=len(index))
    income = np.exp(rng.normal(8, 0.4, count)[index] + rng.normal(0.03 * positions, 0.2))
    unit = rng.choice([1, 100, 500], len(index), p=[0.1, 0.5, 0.4])
    return table.assign(
        age=age,
        female=rng.integers(2, size=count)[index],
        satisfaction=(7 - 1.5 * illness + rng.normal(size=len(index))).round().clip(0, 10),
        visits=rng.negative_binomial(1.5, 1.5 / (1.5 + np.exp(0.6 + 0.8 * illness))),
        hospital_days=(rng.random(len(index)) < expit(illness - 2.8)) * rng.geometric(0.12, len(index)),
        income=np.maximum(1, (income / unit).round()) * unit,
    )


def simulate_orders(_, count=2000):
    """A shop's orders: lines <= units, a heavy-tailed amount, and a discount below it."""
    rng = np.random.default_rng(0)
    lengths = np.ceil(rng.pareto(1.8, count) * 3).astype(int).clip(max=60)
    index, _, table = _simulate_years(rng, lengths, np.zeros(count, int))
    days = pd.Series(np.ceil(rng.exponential(500 / (lengths[index] + 2)))).groupby(index).cumsum()
    size = rng.normal(size=count)[index] + 0.6 * rng.normal(size=len(index))
    lines = 1 + rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.8 * size)))
    units = lines + rng.poisson(lines * rng.lognormal(rng.normal(-0.5, 1, count)[index], 0.8))
    amount = (units * rng.lognormal(1.5, 0.2 + 0.6 / lines**0.5)).round(2)
    discount = (amount * rng.choice([0, 0.1, 0.25], len(index), p=[0.7, 0.2, 0.1])).round(2)
    return table.assign(t=days.astype(int), lines=lines, units=units, amount=amount, discount=discount)


DERIVED_COHORTS = {
    "quarterly_orders": derive_quarterly_orders,
    "yearly_labs": derive_yearly_labs,
    "batting": simulate_batting,
    "health": simulate_health,
    "orders": simulate_orders,
}

"""Fit the same regressions to a real table and to its samples, and compare the coefficients.

python benchmarks/analyses.py DIRECTORY [--tables NAME ...] [--samples 20] [--all]

Each of --seeds is one fit, and the samples are shared between the fits. `ratio` is the mean synthetic coefficient over the real one.
`bias` and `spread` are the mean and the standard deviation of their difference, in real standard errors.
"""

import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as formulas
from cohorts import KEYS, create_parser, read_table
from numpy import log, log1p  # noqa: F401 (used in the formulas)
from statsmodels.genmod.families import Binomial, Gaussian, Poisson

import tsgen

MIN_T_VALUE, TARGET_RATIOS = 3, (0.85, 1.15)


def fit_glm(formula, table, group=None, family=Gaussian):
    """Return the coefficients and their robust standard errors, clustered by the column `group`."""
    model = formulas.glm(formula, table, family=family())
    groups = pd.factorize(table.loc[model.data.row_labels, group])[0] if group else None
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups}) if group else model.fit(cov_type="HC0")
    return pd.DataFrame({"estimate": fit.params, "error": fit.bse}).drop("Intercept")


def fit_cox(formula, table, **columns):
    fit = formulas.phreg(
        formula, table, **{key: table[name].to_numpy() for key, name in columns.items()}
    ).fit()
    return pd.DataFrame({"estimate": fit.params, "error": fit.bse}, fit.model.exog_names)


def fit_within(formula, table, group):
    """Fit a regression with a fixed effect for each series."""
    numbers = table.drop(columns=group).select_dtypes("number")
    centered = numbers - numbers.groupby(table[group]).transform("mean")
    return fit_glm(formula, centered.assign(**{group: table[group]}), group)


def analyze_wagepan(table):
    table = table.assign(t=table.year - 1980, exper2=table.exper**2, lag=table.groupby("nr").lwage.shift())
    return {
        "wage": fit_glm("lwage ~ married + union + educ + black + hisp + exper + exper2 + t", table, "nr"),
        "within": fit_within("lwage ~ married + union + exper + exper2", table, "nr"),
        "growth": fit_glm("lwage ~ (educ + black) * t", table, "nr"),
        "lagged": fit_glm("lwage ~ lag + union + educ", table, "nr"),
        "hours": fit_glm("hours ~ married + union + educ + black + t", table, "nr"),
        "union": fit_glm("union ~ black + hisp + educ + married + lwage", table, "nr", Binomial),
        "married": fit_glm("married ~ black + educ + exper + lwage", table, "nr", Binomial),
    }


def analyze_pbcseq(table):
    table = table.assign(years=table.day / 365.25, died=(table.status == 2) * 1, log_bili=log(table.bili))
    first = table.groupby("id").head(1)
    return {
        "death": fit_cox("futime ~ log_bili + age + albumin", first, status="died"),
        "mayo": fit_cox(
            "futime ~ log_bili + age + log(albumin) + log(protime) + edema", first, status="died"
        ),
        "stage": fit_cox("futime ~ stage + sex + trt", first, status="died"),
        "died": fit_glm("died ~ bili + age + hepato", first, None, Binomial),
        "bilirubin": fit_glm("log_bili ~ died * years + age + sex", table, "id"),
        "within": fit_within("log_bili ~ years + albumin", table, "id"),
        "albumin": fit_glm("albumin ~ log_bili + age + years + edema", table, "id"),
        "platelet": fit_glm("platelet ~ stage + spiders + years + protime", table, "id"),
        "ascites": fit_glm("ascites ~ albumin + log_bili + age", table, "id", Binomial),
    }


def analyze_cdnow(table):
    customers = table.groupby("users_id")
    table = table.assign(days=(table.date - pd.Timestamp("1997-01-01")).dt.days, lag=customers.amt.shift())
    first = table.assign(repeats=customers.amt.transform("size") - 1).drop_duplicates("users_id")
    return {
        "repeats": fit_glm("repeats ~ log1p(amt) + days", first, None, Poisson),
        "returns": fit_glm("I(1 * (repeats > 0)) ~ cds + days", first, None, Binomial),
        "amount": fit_glm("amt ~ cds + days", table, "users_id"),
        "log amount": fit_glm("log1p(amt) ~ log(cds) + log1p(lag)", table, "users_id"),
        "discs": fit_glm("cds ~ days", table, "users_id", Poisson),
    }


def analyze_respiratory(table):
    table = table.assign(good=(table.status == "good") * 1)
    table = table.assign(baseline=table.groupby("subject").good.transform("first"))
    later, formula = table[table.month > 0], "good ~ treatment + centre + sex + age"
    return {
        "adjusted": fit_glm(formula + " + baseline", later, "subject", Binomial),
        "all visits": fit_glm(formula + " + month", table, "subject", Binomial),
        "unadjusted": fit_glm("good ~ treatment", later, "subject"),
        "baseline": fit_glm("good ~ centre + treatment", table[table.month == 0], None, Binomial),
    }


def analyze_cgd(table):
    table = table[table.tstop > table.tstart]
    first = table.assign(events=table.groupby("id").status.transform("sum")).drop_duplicates("id")
    return {
        "recurrent": fit_cox("tstop ~ treat + age + inherit", table, status="status", entry="tstart"),
        "first event": fit_cox("tstop ~ treat", first, status="status"),
        "count": fit_glm("events ~ treat + age + sex", first, None, Poisson),
        "status": fit_glm("status ~ treat", table, "id", Binomial),
        "weight": fit_glm("weight ~ height + age + sex", first),
    }


ANALYSES = {
    "wagepan": analyze_wagepan,
    "pbcseq": analyze_pbcseq,
    "cdnow": analyze_cdnow,
    "respiratory": analyze_respiratory,
    "cgd": analyze_cgd,
}


def compare_effects(analyze, real, samples):
    expected = pd.concat(analyze(real))
    estimates = pd.concat([pd.concat(analyze(sample)).estimate for sample in samples], axis=1)
    return pd.DataFrame(
        {
            "real": expected.estimate,
            "t": expected.estimate / expected.error,
            "ratio": estimates.mean(axis=1) / expected.estimate,
            "bias": (estimates.mean(axis=1) - expected.estimate) / expected.error,
            "spread": estimates.std(axis=1) / expected.error,
        }
    )


def format_summary(effects):
    ratios, others = effects.ratio[effects.t.abs() > MIN_T_VALUE], effects[effects.t.abs() < 2]
    return (
        f"{ratios.between(*TARGET_RATIOS).sum()} of {len(ratios)} effects within {TARGET_RATIOS}, "
        f"from {ratios.min():.2f} to {ratios.max():.2f}; median spread {effects.spread.median():.2f}; "
        f"{np.sum((others.t + others.bias).abs() > MIN_T_VALUE)} of {len(others)} null effects became significant"
    )


if __name__ == "__main__":
    arguments = create_parser(__doc__)
    arguments.add_argument("--tables", nargs="+", default=list(ANALYSES), choices=ANALYSES)
    arguments.add_argument("--samples", type=int, default=20)
    arguments.add_argument("--all", action="store_true", help="also list the effects with a t-value under 3")
    arguments.set_defaults(seeds=[0])
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    for name in options.tables:
        real = read_table(options.directory, name)
        models = [tsgen.fit(real, model=options.model, seed=seed, **KEYS[name]) for seed in options.seeds]
        samples = (models[seed % len(models)].sample(seed=seed) for seed in range(options.samples))
        effects = compare_effects(ANALYSES[name], real, samples)
        listed = effects if options.all else effects[effects.t.abs() > MIN_T_VALUE]
        print(f"{listed.round(3).to_string()}\n{name}: {format_summary(effects)}\n", flush=True)

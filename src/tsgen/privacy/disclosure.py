"""The warning about what samples of a small table disclose."""

from tsgen.privacy.thresholds import MIN_COHORT_SIZE, get_min_group_size, is_cohort

MIN_TESTED_SERIES = 40  # smallest series count on which benchmarks/ runs the membership attack


def describe_disclosure(series_count: int) -> str | None:
    """Return the warning, or None if `series_count` is at least `MIN_TESTED_SERIES`."""
    if not is_cohort(series_count):
        subject = "this one series" if series_count == 1 else f"these {series_count} series"
        return (
            f"Samples will reveal the real levels, extremes (approximately), trends, dates, lengths, categories and static values of {subject}. "
            f"It takes at least {MIN_COHORT_SIZE} series to hide one, so do not share them if a series is a person."
        )
    if series_count < MIN_TESTED_SERIES:
        return (
            f"With only {series_count} series, samples will reveal any value or category that "
            f"{get_min_group_size(series_count)} of them share, and may show whether a given series was among them."
        )
    return None

"""A Bayesian mixed model of a cohort, fitted on the table being imputed. Nothing of it is saved."""

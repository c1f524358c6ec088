"""The trend, seasonality and residual process of a long sample."""

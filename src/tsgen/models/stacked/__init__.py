"""Mixture-of-experts imputer for whole series: a learned gate weights the experts' estimates. No torch."""

"""Classifiers that are computed from a frozen model's features, with no gradient steps."""

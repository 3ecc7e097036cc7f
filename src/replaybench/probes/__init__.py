"""Measurements taken during a run without changing it; one file per probe."""

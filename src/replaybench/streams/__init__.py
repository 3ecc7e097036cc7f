"""The order in which a run meets its samples; one file per scenario."""

"""The order in which a run meets its samples."""

"""Statistics, verdicts, tables and figures, made from records alone. No torch."""

"""Make statistics, tables, figures and web pages from runs' records, without importing torch."""

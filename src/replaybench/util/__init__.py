"""General helpers for files, locks, processes, random generators and the terminal."""

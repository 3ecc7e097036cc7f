"""A project's configuration: its folders, machine and metrics, and each run's full settings."""

"""One file per test-time adapter."""

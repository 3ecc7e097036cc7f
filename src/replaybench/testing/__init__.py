"""The checks that `replaybench check` and the test suite run on a plugin."""

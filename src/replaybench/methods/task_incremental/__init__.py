"""The learner on which selectors are compared, with the task known at test time."""

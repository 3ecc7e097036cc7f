"""The built-in adapters, which adapt a trained model at test time: one file for each."""

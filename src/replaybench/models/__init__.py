"""Backbones, heads and frozen encoders."""

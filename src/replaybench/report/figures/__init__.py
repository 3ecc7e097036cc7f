"""Figures. These import matplotlib, which is slow."""

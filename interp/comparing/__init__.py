"""Saved runs side by side. No model and no torch."""

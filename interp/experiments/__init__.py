"""One function per command: dataset, then model, then analysis."""

"""The `interp-run` command."""

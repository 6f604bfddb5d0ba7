"""One module per experiment, each with a list `SIMULATIONS` for `calibration.py`."""

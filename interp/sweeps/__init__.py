"""A sweep's grid of cells, their store, and the processes that run them."""

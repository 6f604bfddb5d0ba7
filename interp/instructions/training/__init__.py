"""`instructions train`: one tuned model per order, tested on every order."""

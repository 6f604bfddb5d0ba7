"""`instructions make`: writing instructions of each order."""

"""`instructions stats`: a data set's lengths and variety."""

"""Each experiment's options, validated once for both Python and the command line."""

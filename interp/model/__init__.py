"""Loading a model and running prompts on it. The only importer of TransformerLens."""

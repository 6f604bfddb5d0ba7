"""What watches a forward pass and keeps a part of it."""

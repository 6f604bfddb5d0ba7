"""Forward passes: packing prompts into trees, running them, and editing them."""

"""Drawing a task's examples and queries, and writing them out as text."""

"""Reading the tables and prompt files that users bring."""

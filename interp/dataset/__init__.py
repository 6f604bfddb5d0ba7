"""Skills, tasks and episodes: text and character spans, without torch."""

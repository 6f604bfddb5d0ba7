"""From an episode's text to tokens, and from output tokens back to text."""

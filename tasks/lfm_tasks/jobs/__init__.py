"""Tasks over many pictures."""

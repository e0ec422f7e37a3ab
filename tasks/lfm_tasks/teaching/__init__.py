"""Classification from labelled example pictures. docs/teaching.md describes it."""

"""JSON Schemas: checking them, validating against them, and reducing them to shapes that can be generated."""

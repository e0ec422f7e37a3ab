"""Find values and tables among the words of a document. Nothing here asks a model."""

"""Check and correct a results file, and serve the page on which a person does that."""

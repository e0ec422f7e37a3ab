"""Read files as pages, and pages as pixels."""

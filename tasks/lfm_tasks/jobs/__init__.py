"""Run tasks over many files, and resume where an earlier run stopped."""

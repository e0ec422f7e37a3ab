"""Measure how often a task is right on labelled pictures."""

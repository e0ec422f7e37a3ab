"""Amounts, dates and times as the world prints them."""

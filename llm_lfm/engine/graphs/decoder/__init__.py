"""Decoder graphs behind one interface. What differs between graphs stays in here."""

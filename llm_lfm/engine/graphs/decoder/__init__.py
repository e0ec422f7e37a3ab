"""The kinds of decoder graph, behind one interface that hides their differences."""

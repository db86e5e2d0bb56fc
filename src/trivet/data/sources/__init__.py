"""Data sets in the forms that people have them."""

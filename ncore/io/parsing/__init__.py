"""Parsers for the contents of cells: numbers, amounts, dates, lists and text."""

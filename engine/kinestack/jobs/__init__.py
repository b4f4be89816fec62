"""Analyses from files to a folder with the result, figures, tables and a report."""

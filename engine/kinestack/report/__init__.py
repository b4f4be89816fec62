"""Figures, tables and the self-contained HTML page that holds them."""

from kinestack.report.page import Figure, Link, Page, Section, Table

__all__ = ["Figure", "Link", "Page", "Section", "Table"]

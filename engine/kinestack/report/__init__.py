"""Figures, tables and the self-contained HTML page that holds them."""

from kinestack.report.page import Figure, Link, Page, Player, Section, Table, cell
from kinestack.report.panel import Panel

__all__ = ["Figure", "Link", "Page", "Panel", "Player", "Section", "Table", "cell"]

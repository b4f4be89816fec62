"""Stiffness and area weight of fabrics, learned from their motion."""

"""Results in a notebook: a short view, figures, tables and labelled arrays."""

"""A stack filtered to some of its principal components, or to a class of them."""

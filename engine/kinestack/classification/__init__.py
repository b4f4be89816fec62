"""What the subjects that learn from labels share: tables, classifiers, their choice and scores."""

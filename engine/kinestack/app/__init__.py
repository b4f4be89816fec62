"""What runs the verbs: from files to an output folder, alone or in batches."""

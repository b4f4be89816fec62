"""Video and sound files, through PyAV."""

"""One verb over many recordings, on Dask."""

"""The hot loops of kinestack, each written once and compiled for the CPU and for CUDA."""

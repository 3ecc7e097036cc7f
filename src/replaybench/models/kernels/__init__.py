"""CPU kernels for convolution and batch normalisation, compiled on first use."""

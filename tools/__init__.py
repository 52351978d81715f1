"""Applications of PCA that need no library: denoising, eigenimages and tables."""

"""Domain-independent utilities: arrays, errors, options, files, images, threads and Numba."""

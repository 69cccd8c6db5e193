"""Video through PyAV: opening files and streams, decoding frames, and copying audio."""

"""The offline map: global reconstruction of a recording, its products, and measurements on it."""

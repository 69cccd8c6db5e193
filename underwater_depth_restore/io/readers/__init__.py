"""Readers for bags, videos, image directories and data sets, and for calibration and prior files."""

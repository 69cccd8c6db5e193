"""Evaluation of depth and colour: protocols, metrics, baselines and the report."""

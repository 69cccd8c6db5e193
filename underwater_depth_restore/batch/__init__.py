"""Batch processing: input discovery, job planning, local or distributed execution, and resuming."""

"""Auxiliary nodes and helpers: the player, the recorder, the viewer and the demo."""

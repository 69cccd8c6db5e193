"""One module per sensor type. `sensors/table.py` registers them."""

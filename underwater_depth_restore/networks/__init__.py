"""The depth networks, their checkpoints, and the runners that execute them."""

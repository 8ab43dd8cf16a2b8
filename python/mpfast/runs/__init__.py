"""How a run's blocks are shared out, kept safe and written, whoever judges them."""

"""The streams and growing files from which a live run takes its frames."""

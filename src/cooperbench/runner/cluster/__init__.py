"""The Ray executor. Only `driver` imports Ray."""

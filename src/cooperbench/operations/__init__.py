"""What the commands and the Python API do. Each takes a spec, and gives back a record."""

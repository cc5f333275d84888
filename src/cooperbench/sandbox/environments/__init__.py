"""Task environments: built from a Dockerfile or pulled, sealed, and kept in the cache."""

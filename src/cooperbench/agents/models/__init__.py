"""Models behind one small protocol, with prices and retries."""

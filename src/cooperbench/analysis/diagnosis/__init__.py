"""Why a team failed: first a cause that git or a test shows, then the gaps in its teamwork."""

"""Takes users' structures of parameters apart into leaves, and puts derivatives together alike."""

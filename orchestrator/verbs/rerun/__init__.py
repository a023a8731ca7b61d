"""Playing a recording against today's agent, to find the first request that would differ."""

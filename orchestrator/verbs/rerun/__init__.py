"""Replays a recorded session with today's agent, to find the first request that would differ."""

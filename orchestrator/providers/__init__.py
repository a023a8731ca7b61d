"""This package calls model APIs (Anthropic, OpenAI and compatible servers) and runs external agents."""

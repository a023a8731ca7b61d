"""One module per model API or external agent."""

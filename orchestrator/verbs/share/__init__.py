"""These verbs export sessions and import them."""

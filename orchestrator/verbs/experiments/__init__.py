"""These verbs run experiments as batches of trials: evaluations, what-ifs and bisections."""

"""These verbs manage schedules, and take in their webhooks."""

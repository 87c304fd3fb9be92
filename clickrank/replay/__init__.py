"""What a change would have earned on the service's log. See docs/evaluation.md."""

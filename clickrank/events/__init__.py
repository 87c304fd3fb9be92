"""What an event is, what it means, and whose it is. All that reads events asks here."""

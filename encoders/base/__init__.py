"""The encoder's protocol, and what encoders of several kinds share."""

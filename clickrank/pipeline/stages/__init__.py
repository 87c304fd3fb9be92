"""One function per stage. Each fills an artifact folder and returns its typed result."""

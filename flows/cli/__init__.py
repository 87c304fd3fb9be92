"""One module per command, whose `run` declares the options. Slow imports go inside `run`."""

"""Where the tissue is, which patches cover it, and in what order they are read."""

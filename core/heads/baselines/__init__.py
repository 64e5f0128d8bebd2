"""Published multiple-instance networks that `compare` sets beside the heads."""

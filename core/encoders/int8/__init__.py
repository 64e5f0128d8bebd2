"""An encoder compiled to 8-bit arithmetic, for x86 CPUs."""

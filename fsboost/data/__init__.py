"""Tables in, bins out: all of it on the host."""

"""The smoother protocol and one file per method. Arrays in, arrays out."""

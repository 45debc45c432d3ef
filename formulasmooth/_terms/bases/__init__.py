"""The bases of smooth terms: a file for each, behind ``protocol.Functions``."""

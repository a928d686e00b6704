"""Parses a command line, calls the public function of that name, and prints its result."""

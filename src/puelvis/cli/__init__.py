"""Parses, calls, prints. Commands import their work lazily, so that --help is instant."""

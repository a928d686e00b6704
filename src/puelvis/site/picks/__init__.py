"""Turns an item's photos into picks.

A `Request` (request.py) holds the checked options. The `Pipeline` (pipeline.py) lays out each
item's photos as `Candidates` and passes them through the model's stages: filters narrow them,
signals score them, rerankers choose the picks, and annotators describe those.
"""

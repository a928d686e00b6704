"""Marks, choices and clicks, and what is learnt from them."""

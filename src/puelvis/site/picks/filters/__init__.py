"""Stages that decide which candidates a list may hold."""

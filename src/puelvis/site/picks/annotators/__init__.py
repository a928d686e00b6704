"""Stages that add a field to each pick."""

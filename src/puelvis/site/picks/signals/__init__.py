"""Stages that add to each candidate's score."""

"""Stages that change the order that the scores give."""

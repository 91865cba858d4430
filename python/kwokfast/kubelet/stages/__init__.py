"""Chooses, renders and plays kwok's Stages."""

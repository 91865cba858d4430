"""Reads a study's file, and works out what each of its runs is to do."""

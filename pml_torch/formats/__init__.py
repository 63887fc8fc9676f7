"""Proposals in the files and objects of other tools."""

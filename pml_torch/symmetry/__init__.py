"""Curved symmetric parts, after the deformable-disc detector of Lee, Fidler and Dickinson."""

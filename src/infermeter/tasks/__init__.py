"""Tasks: how a model's input is prepared, how its outputs become an answer, and how answers are scored and shown.

Measuring, judging and a saved folder all run this code. It is copied into that folder, so it imports nothing else of
infermeter.
"""

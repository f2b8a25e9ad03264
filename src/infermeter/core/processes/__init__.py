"""Decides where worker processes run, makes them cheaply, and sees to it that they end."""

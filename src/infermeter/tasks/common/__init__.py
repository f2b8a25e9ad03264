"""The steps that several tasks share, such as tokenising, batching and decoding."""

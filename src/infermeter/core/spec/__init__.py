"""What both wings know: the options, the parts, the metrics, the messages and the record. It imports no framework."""

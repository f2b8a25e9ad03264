"""What the controller and the workers share: options, parts, metrics, messages and the record.

Nothing here imports a framework.
"""

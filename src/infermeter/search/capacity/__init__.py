"""Load: the limits that it must meet, and the search for the highest load that meets them."""

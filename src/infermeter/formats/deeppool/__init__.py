"""DeepPool's layer profiles, in layouts A to D."""

FORMAT = "deeppool"
# DeepPool's planner takes any line of four or five words for a row, so no comment has that many.
FORWARD_ONLY = "# forward only: the times below have no backward pass in them"
BOTH = "# forward and backward: the times below have both passes in them"

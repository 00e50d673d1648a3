"""Write a run out again, in the formats of other tools."""

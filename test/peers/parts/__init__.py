"""Each module measures some rows of the report, given a server that holds a set."""

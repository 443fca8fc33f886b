"""Arrays in, arrays out: nothing in this package reads or writes anything."""

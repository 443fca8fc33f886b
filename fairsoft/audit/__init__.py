"""From an audit's records to its stored results. `steps` is the way in."""

"""How each library does the work. Every function here runs in a process of its own: see `measure.call`."""

"""Work on datasets that exist: adding layers, checking them, and making or mending their index."""

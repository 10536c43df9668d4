"""`kgdg serve`: a page and a JSON API."""

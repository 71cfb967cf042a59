"""What the data is like: finite or not, its slow coordinates, and how it moves in them."""

"""Planning by chained switches over landmarks: slow coordinates, the graph that the data vouches for, routes."""

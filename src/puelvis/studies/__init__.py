"""One tracked run, and the search and the benchmark that are made of them."""

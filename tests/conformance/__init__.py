"""A package, so that its full-size model is freed before the other tests run."""

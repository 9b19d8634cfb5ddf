"""Models in the formats of other programs that speak, checked before they are handed over."""

"""Before against after: ratios, their intervals, and a verdict."""

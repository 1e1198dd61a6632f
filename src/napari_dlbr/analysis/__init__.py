"""From registered brains to numbers and figures: averages, measurements and comparisons."""

"""What the stages share: the prepared template, and the optimisers that fit a stack to it."""

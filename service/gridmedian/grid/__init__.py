"""What the engines that work on places share: the space that features span, and cells that pool tuples in it."""

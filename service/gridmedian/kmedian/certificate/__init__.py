"""Lower bounds on the optimum, by Lagrangian duality. docs/guarantee.md derives them."""

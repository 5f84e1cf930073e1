"""The sparse head: its solver, its path of λ, and how sparse it is."""

"""An expert's edits to a fitted run. Each makes a new version of it."""

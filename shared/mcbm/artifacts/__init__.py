"""What passes between the stages. A *row* is an image's position in `Features`, the same in every artifact."""

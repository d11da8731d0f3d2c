"""Models and moments: what they hold, how they are stored, and how a model is applied."""

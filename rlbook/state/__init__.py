"""What an agent keeps in plain attributes, beside its weights: how that is found, stored and rolled back."""

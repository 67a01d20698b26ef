"""What a user can ask for. The only code that strings the other parts together."""

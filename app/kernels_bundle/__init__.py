"""What runs inside the user's Python, and the code that packs it as wheels."""

"""What can be installed: the curated index, the publishers' listings, and when to ask for them."""

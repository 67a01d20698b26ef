"""Values and small services that every layer shares."""

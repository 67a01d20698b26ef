"""Works out what a batch, shell or PowerShell script would start, by following it without running anything."""

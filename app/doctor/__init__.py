"""From a log or a folder to causes, and from causes to a plan that repairs them."""

"""The window. Shows state and starts jobs; decides nothing."""

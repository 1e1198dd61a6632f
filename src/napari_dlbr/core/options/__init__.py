"""Options, each declared once. The commands and the docks are built from them."""

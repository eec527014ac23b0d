"""Ways of estimating parameters, and the one kind of result that they all give."""

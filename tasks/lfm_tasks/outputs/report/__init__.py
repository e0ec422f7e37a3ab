"""The offline report, and the HTML, CSS and JavaScript that it is made of."""

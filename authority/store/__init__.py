"""One narrow contract, and two stores that keep it."""

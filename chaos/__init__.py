"""Faults and demonstrations, which see the product only as a user does."""

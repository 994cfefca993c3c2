"""What the core decides about. These types change only themselves, and know nothing of storage."""

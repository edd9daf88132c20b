"""The tuning loop, the same for every device."""

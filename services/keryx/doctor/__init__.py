"""Setting servers up for keryx, and finding what is wrong with a set-up."""

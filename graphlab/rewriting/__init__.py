"""What passes are made of: rules, their matches and driver, and shared guards."""

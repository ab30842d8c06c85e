"""How two models differ, and which node became which."""

"""Reading and writing models. Each subpackage knows one format."""

"""What `stepward mcp` does. Only that command imports it, since it needs the extra.

schemas.py      a server's JSON Schema, cut down to keywords that are known to be data
annotations.py  that, as Python types, by datamodel-code-generator
docstrings.py   a server's descriptions, as docstrings
toolfile.py     the source of a file of tools
pins.py         what the server listed then, and how it has drifted
adding.py       `mcp add`, which writes both
serving.py      the transports of `mcp serve`
"""

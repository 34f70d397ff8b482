"""Makes a module out of a few lines of IR."""

import re

DECLARATION = re.compile(r"dtopt\.(mesh|group|color|param|bucket|sgd|adamw|muon) ")


def _statements(text):
    return re.findall(r"(?m)^[^\s}/].*(?:\n[ }].*)*", text)


def _defined(statement):
    if statement.startswith("dtopt.mesh"):
        return {"mesh"}
    if DECLARATION.match(statement):
        return {statement.split()[1]}
    return set(re.findall(r"(%\w+) =", statement))


def complete(fragment, frame):
    """Adds the statements of `frame` that define what the fragment uses."""
    statements = _statements(fragment)
    if all(statement[0] in "#!" for statement in statements):
        return "".join(f"{s[0]}a{index} = {s}\n" for index, s in enumerate(statements))
    for offer in reversed(_statements(frame)):
        used = {"mesh", *re.findall(r"[@%]\w+", "\n".join(statements))}
        if _defined(offer) & used.difference(*map(_defined, statements)):
            statements.insert(0, offer)
    top = "\n".join(s for s in statements if DECLARATION.match(s))
    body = "\n".join(s for s in statements if not DECLARATION.match(s))
    return f"{top}\nfunc.func private @fragment() {{\n{body}\nreturn\n}}\n"

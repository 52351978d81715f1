"""The Python examples of a page of the manual."""

import re


def extract_python_examples(page):
    """Return the Python code blocks of the Markdown file `page`, joined into one program."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))
